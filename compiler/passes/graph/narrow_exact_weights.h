#pragma once

#include "compiler/ir/tensor.h"
#include "compiler/targets/target.h"

namespace kpack {

/// Stores each large float32 constant in 16 bits if that changes none of its values, as when a
/// model was trained in 16 bits and exported in 32. It suits a model that runs a step at a time,
/// whose speed is the bytes of its weights.
Graph narrow_exact_weights(Graph graph, const Target& target);

}  // namespace kpack
