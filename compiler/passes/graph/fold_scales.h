#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// Where an integer sum is scaled to a float and then divided by a literal, as between
/// DequantizeLinear and QuantizeLinear, merges the two into one multiplication.
Graph fold_scales(Graph graph);

}  // namespace kpack
