#pragma once

#include "compiler/codegen/target.h"
#include "compiler/ir/kernel.h"

namespace kpack {

enum class CodeForm : uint8_t { llvm_ir, assembly, object };

/// Runs one kernel through LLVM. It may be called from several threads at once.
std::string generate_code(const Kernel& kernel, const Target& target, const std::string& symbol,
                          CodeForm form);

/// An object with every routine that LLVM may call: soft float, long division and their kin.
std::string generate_routines(const Target& target);

}  // namespace kpack
