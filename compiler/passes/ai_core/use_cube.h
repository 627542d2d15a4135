#pragma once

#include "compiler/ir/tensor.h"
#include "compiler/targets/ascend.h"

namespace kpack {

/// Whether a Compute has a sum that the cube should take.
bool has_cube_product(const Tensor& tensor);

/// Gives each such sum a kernel for the cube cores. An operand that is not a plain matrix in memory
/// is copied to one first, and whatever follows the sum stays a Compute.
Graph use_cube(Graph graph, const Accelerator& chip);

}  // namespace kpack
