#include "compiler/codegen/cpu/spare_registers.h"

#include <llvm/CodeGen/MachineFunctionPass.h>
#include <llvm/CodeGen/MachineInstrBuilder.h>
#include <llvm/CodeGen/Passes.h>
#include <llvm/CodeGen/TargetRegisterInfo.h>
#include <llvm/CodeGen/TargetSubtargetInfo.h>

namespace kpack {
namespace {

/// Makes the registers live from a function's entry to its returns, as if it passed them through.
class PassThrough : public llvm::MachineFunctionPass {
 public:
  explicit PassThrough(const std::vector<std::string>& names)
      : MachineFunctionPass(id), names_(names) {}

  bool runOnMachineFunction(llvm::MachineFunction& function) override {
    const llvm::TargetRegisterInfo& registers = *function.getSubtarget().getRegisterInfo();
    for (unsigned number = 1; number < registers.getNumRegs(); ++number) {
      if (!llvm::is_contained(names_, registers.getName(number))) continue;
      for (llvm::MachineBasicBlock& block : function) {
        block.addLiveIn(number);
        if (block.isReturnBlock())
          llvm::MachineInstrBuilder(function, &block.back())
              .addReg(number, llvm::RegState::Implicit);
      }
    }
    return true;
  }

 private:
  static inline char id = 0;
  const std::vector<std::string>& names_;
};

}  // namespace

void SparingPassManager::add(llvm::Pass* pass) {
  const bool ends_selection = pass->getPassID() == &llvm::FinalizeISelID;
  PassManager::add(pass);
  if (ends_selection && !registers_.empty()) PassManager::add(new PassThrough(registers_));
}

}  // namespace kpack
