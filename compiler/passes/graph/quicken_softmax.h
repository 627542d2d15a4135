#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// Finds a softmax, however it was written, by its exponentials: a maximum has been subtracted from
/// their arguments. They take a quicker exp, and a division by their sum becomes a multiplication.
Graph quicken_softmax(Graph graph);

}  // namespace kpack
