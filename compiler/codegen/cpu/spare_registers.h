#pragma once

#include <llvm/IR/LegacyPassManager.h>

#include <string>
#include <vector>

namespace kpack {

/// Runs LLVM's code generator so that it never touches some registers. LLVM has a switch for that
/// only for general registers.
class SparingPassManager : public llvm::legacy::PassManager {
 public:
  /// By LLVM's own names.
  explicit SparingPassManager(const std::vector<std::string>& registers) : registers_(registers) {}

  void add(llvm::Pass* pass) override;

 private:
  const std::vector<std::string>& registers_;
};

}  // namespace kpack
