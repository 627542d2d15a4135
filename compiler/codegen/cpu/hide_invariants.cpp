#include "compiler/codegen/cpu/hide_invariants.h"

#include <llvm/Analysis/LoopInfo.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/IRBuilder.h>

namespace kpack {
namespace {

/// A freeze emits no instruction, and scalar evolution does not see through it.
void freeze_operands(const llvm::Loop& loop, llvm::BasicBlock& before) {
  llvm::IRBuilder<> ir(before.getTerminator());
  llvm::DenseMap<llvm::Value*, llvm::Value*> frozen;
  for (llvm::BasicBlock* block : loop.blocks()) {
    for (llvm::Instruction& user : llvm::make_range(block->getFirstNonPHIIt(), block->end())) {
      for (llvm::Use& use : user.operands()) {
        if (!llvm::isa<llvm::Instruction>(use) || !use->getType()->isIntOrPtrTy() ||
            !loop.isLoopInvariant(use))
          continue;
        llvm::Value*& value = frozen[use];
        if (value == nullptr) value = ir.CreateFreeze(use);
        use = value;
      }
    }
  }
}

}  // namespace

void hide_invariants(llvm::Function& function) {
  const llvm::LoopInfo loops((llvm::DominatorTree(function)));
  for (const llvm::Loop* loop : loops.getLoopsInPreorder()) {
    if (llvm::BasicBlock* before = loop->getLoopPredecessor(); before && loop->isInnermost())
      freeze_operands(*loop, *before);
  }
}

}  // namespace kpack
