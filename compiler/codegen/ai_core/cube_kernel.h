#pragma once

#include "compiler/codegen/ai_core/mlir_function.h"
#include "compiler/targets/ascend.h"

namespace kpack {

/// `output[position] = sum(depth: left * right)` for each row and column, at each point of `batch`.
///
/// Both operands are loads of one float type that stay inside their tensors. Each is a matrix for
/// `transfer_strides`: the left one of the row and the depth, the right one of the depth and the
/// column. So is the output, whose rows are contiguous.
struct CubeProduct {
  std::vector<Var> batch;
  Var row;
  Var column;
  Var depth;
  Expr left;
  Expr right;
  Dim position;
};

/// The sums are float32, and are rounded once if `dtype` is float16.
AiCoreKernel write_cube_kernel(const CubeProduct& product, DType dtype, const Accelerator& chip);

}  // namespace kpack
