#pragma once

#include "compiler/codegen/ai_core/mlir_function.h"

namespace kpack {

/// Why a tensor's own work cannot be a kernel for the AI Core, if it cannot.
std::optional<std::string> why_not_on_ai_core(const Tensor& tensor);

/// Whether it is a Compute that has elements, and can be such a kernel.
bool suits_ai_core(const Tensor& tensor);

/// The result of launching `kernel`, with the type, shape and origin of `like`.
Tensor launch_result(AiCoreKernel kernel, const Tensor& like);

}  // namespace kpack
