#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// Evaluates whatever depends on no input. A fill or a broadcast stays an expression, since its
/// values would only make the pack larger.
Graph fold_constants(Graph graph);

}  // namespace kpack
