#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// Reorders the axes of tensors inside the graph so that kernels read and write whole vectors.
/// The result of a contraction has the axes of its weights last, which makes convolutions
/// channels-last; any other result follows its largest operand. No copy is ever added.
Graph choose_layouts(Graph graph);

}  // namespace kpack
