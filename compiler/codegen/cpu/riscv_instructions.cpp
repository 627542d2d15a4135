#include <llvm/IR/IntrinsicsRISCV.h>

#include "compiler/codegen/cpu/instructions.h"

namespace kpack {

/// VSMUL and VSSRA, rounding ties up. They take only scalable vectors.
llvm::Value* riscv_fixed_point(llvm::IRBuilderBase& ir, Op op, llvm::Value* a, llvm::Value* b) {
  if (a->getType() != vector_of(ir, 16, 32)) return nullptr;
  llvm::Type* group = llvm::ScalableVectorType::get(ir.getInt32Ty(), 8);
  llvm::Value* unused = llvm::PoisonValue::get(group);
  llvm::Value* zero = ir.getInt64(0);
  const auto scalable = [&](llvm::Value* x) {
    return ir.CreateIntrinsic(group, llvm::Intrinsic::vector_insert, {unused, x, zero});
  };
  const bool multiplies = op == Op::multiply_fraction;
  llvm::Value* result = ir.CreateIntrinsic(
      group, multiplies ? llvm::Intrinsic::riscv_vsmul : llvm::Intrinsic::riscv_vssra,
      {unused, scalable(a), scalable(multiplies ? b : ir.CreateNeg(b)), zero, ir.getInt64(16)});
  return ir.CreateIntrinsic(a->getType(), llvm::Intrinsic::vector_extract, {result, zero});
}

}  // namespace kpack
