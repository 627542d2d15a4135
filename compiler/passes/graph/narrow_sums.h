#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// Adds up products of int16 inputs and int8 weights in int32 where the model asks for int64, since
/// vectors and dot-product instructions have only the former. The weights mostly prove that nothing
/// overflows. A longer sum is cut into pieces that cannot, and only those are added in int64.
Graph narrow_sums(Graph graph);

}  // namespace kpack
