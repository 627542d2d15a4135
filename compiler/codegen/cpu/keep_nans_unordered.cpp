#include "compiler/codegen/cpu/keep_nans_unordered.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>

namespace kpack {

void keep_nans_unordered(llvm::Function& function) {
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    auto* test = llvm::dyn_cast<llvm::FCmpInst>(&instruction);
    if (test == nullptr || !test->getType()->isVectorTy()) continue;
    if (test->getPredicate() == llvm::CmpInst::FCMP_OEQ ||
        test->getPredicate() == llvm::CmpInst::FCMP_UNE)
      continue;
    llvm::IRBuilder<> ir(test);
    for (llvm::Use& operand : test->operands()) {
      auto* type = llvm::cast<llvm::FixedVectorType>(operand->getType());
      llvm::Value* scalar = llvm::getSplatValue(operand);
      if (scalar == nullptr || !scalar->getType()->isFloatTy()) continue;
      llvm::Value* whole = ir.CreateVectorSplat(4, scalar);
      auto* signature = llvm::FunctionType::get(whole->getType(), {whole->getType()}, false);
      llvm::CallInst* hidden =
          ir.CreateCall(llvm::InlineAsm::get(signature, "", "=w,0", false), whole);
      hidden->setDoesNotAccessMemory();
      llvm::SmallVector<int> lanes;
      for (unsigned lane = 0; lane < type->getNumElements(); ++lane) lanes.push_back(lane % 4);
      operand = ir.CreateShuffleVector(hidden, lanes);
    }
  }
}

}  // namespace kpack
