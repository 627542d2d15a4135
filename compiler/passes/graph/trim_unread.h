#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// Where all readers of a Compute want the same one step along an axis, it computes only that step,
/// and so needs less of its own operands. A slice of a decoder's last position thus takes one row
/// through the final product, and through all before it as far as the last attention.
Graph trim_unread(Graph graph);

}  // namespace kpack
