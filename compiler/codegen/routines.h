#pragma once

#include <llvm/IR/Module.h>

#include <string_view>

namespace kpack {

/// Adds to `module` one of the routines that are too loopy to be expressions. They are written in
/// LLVM IR, since an image imports nothing.
llvm::Function* link_routine(llvm::Module& module, std::string_view name);

}  // namespace kpack
