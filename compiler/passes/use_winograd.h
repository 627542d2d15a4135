#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// Computes 3x3 float32 convolutions of stride 1 by Winograd's F(4x4, 3x3) where that pays: a
/// quarter of the multiplies, for weights four times the size and a larger rounding error.
Graph use_winograd(Graph graph);

}  // namespace kpack
