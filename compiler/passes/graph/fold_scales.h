#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// Where `narrow_products` has scaled a sum, and it is then divided by a literal and rounded, as by
/// QuantizeLinear, merges the two into one multiplication. The model's own arithmetic is left as it
/// is, since merging can move a tie.
Graph fold_scales(Graph graph);

}  // namespace kpack
