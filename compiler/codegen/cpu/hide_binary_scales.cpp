#include "compiler/codegen/cpu/hide_binary_scales.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>

namespace kpack {
namespace {

/// Whether it converts between integers and floats, or only moves lanes, which may hide that.
bool may_convert(const llvm::Value* value) {
  const auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(value);
  if (call != nullptr) {
    return call->getIntrinsicID() == llvm::Intrinsic::fptosi_sat ||
           call->getIntrinsicID() == llvm::Intrinsic::fptoui_sat;
  }
  return llvm::isa<llvm::SIToFPInst, llvm::UIToFPInst, llvm::FPToSIInst, llvm::FPToUIInst,
                   llvm::ShuffleVectorInst, llvm::FreezeInst>(value);
}

/// The power of two by which a vector instruction multiplies its first operand, or null.
llvm::Constant* binary_scale(const llvm::Instruction& instruction) {
  llvm::Type* type = instruction.getType();
  if (!type->isVectorTy() || !type->getScalarType()->isFloatTy()) return nullptr;
  if (instruction.getOpcode() == llvm::Instruction::FAdd &&
      instruction.getOperand(0) == instruction.getOperand(1))
    return llvm::ConstantFP::get(type->getScalarType(), 2);
  if (instruction.getOpcode() != llvm::Instruction::FMul) return nullptr;
  const auto* lanes = llvm::dyn_cast<llvm::Constant>(instruction.getOperand(1));
  auto* scale = llvm::dyn_cast_or_null<llvm::ConstantFP>(
      lanes != nullptr ? lanes->getSplatValue(true) : nullptr);
  return scale != nullptr && scale->getValue().getExactLog2() != INT_MIN ? scale : nullptr;
}

}  // namespace

void hide_binary_scales(llvm::Function& function) {
  for (llvm::Instruction& scaled : llvm::make_early_inc_range(llvm::instructions(function))) {
    llvm::Constant* scale = binary_scale(scaled);
    if (scale == nullptr ||
        (!may_convert(scaled.getOperand(0)) && llvm::none_of(scaled.users(), may_convert)))
      continue;
    llvm::IRBuilder<> ir(&scaled);
    auto* signature = llvm::FunctionType::get(scale->getType(), {scale->getType()}, false);
    llvm::CallInst* hidden =
        ir.CreateCall(llvm::InlineAsm::get(signature, "", "=r,0", false), scale);
    hidden->setDoesNotAccessMemory();
    const auto lanes = llvm::cast<llvm::VectorType>(scaled.getType())->getElementCount();
    scaled.replaceAllUsesWith(
        ir.CreateFMulFMF(scaled.getOperand(0), ir.CreateVectorSplat(lanes, hidden), &scaled));
    scaled.eraseFromParent();
  }
}

}  // namespace kpack
