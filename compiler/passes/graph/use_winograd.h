#pragma once

#include "compiler/ir/tensor.h"
#include "compiler/targets/target.h"

namespace kpack {

/// Rewrites float32 and quantised convolutions of stride 1, along one or two axes, to take up to
/// four times fewer multiplications, where that outweighs the transforms and the larger weights.
Graph use_winograd(Graph graph, const Target& target);

}  // namespace kpack
