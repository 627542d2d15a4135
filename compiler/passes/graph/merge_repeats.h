#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// Keeps one of any Computes that are the same in all but their names. Each layer of a decoder
/// works out the same positions, angles and masks, and each product that shares its input would
/// quantise that again. A check that fails then names the first op that has it.
Graph merge_repeats(Graph graph);

}  // namespace kpack
