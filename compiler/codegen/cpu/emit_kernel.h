#pragma once

#include <llvm/IR/Module.h>

#include "compiler/ir/kernel.h"
#include "compiler/targets/target.h"

namespace kpack {

/// Adds a `kpack_kernel_fn` called `symbol` to the module.
void emit_kernel(const Kernel& kernel, const Target& target, const std::string& symbol,
                 llvm::Module& module);

}  // namespace kpack
