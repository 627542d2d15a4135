#pragma once

#include "compiler/codegen/backend.h"
#include "compiler/targets/ascend.h"

namespace kpack {

/// Holds an Ascend chip's kernels: TBE binaries as they came, and MLIR of our own, which the
/// vendor's compiler builds. `chip` must outlive it.
std::unique_ptr<Backend> make_ai_core_backend(const Accelerator& chip);

}  // namespace kpack
