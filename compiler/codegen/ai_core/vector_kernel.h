#pragma once

#include "compiler/codegen/ai_core/mlir_function.h"
#include "compiler/targets/ascend.h"

namespace kpack {

/// A part of a kernel's result: `output[position] = value` at every point of `axes`. Its loads have
/// positions, not indices, and `find_obstacle` finds nothing in it.
struct VectorPiece {
  std::vector<Var> axes;
  Dim position;
  Expr value;
};

AiCoreKernel write_vector_kernel(const std::vector<VectorPiece>& pieces, DType dtype,
                                 const Accelerator& chip);

}  // namespace kpack
