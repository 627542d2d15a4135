#pragma once

#include "compiler/codegen/backend.h"
#include "compiler/ir/kernel.h"
#include "compiler/targets/target.h"

namespace kpack {

struct Code {
  std::string bytes;
  /// Stack for vector registers of a width that the processor decides, at the widest allowed. An
  /// object's own record of its frames leaves this out.
  uint32_t scalable_stack_bytes = 0;
};

/// Runs one kernel through LLVM. It may be called from several threads at once.
Code generate_code(const Kernel& kernel, const Target& target, const std::string& symbol,
                   CodeForm form);

/// An object with every routine that LLVM may call: soft float, long division and their kin.
std::string generate_routines(const Target& target);

}  // namespace kpack
