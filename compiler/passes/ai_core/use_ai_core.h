#pragma once

#include "compiler/ir/tensor.h"
#include "compiler/targets/ascend.h"

namespace kpack {

/// Fuses a graph for an Ascend chip, and puts a kernel for its AI Core in place of every Compute
/// that can have one. Whatever is left is for the CPU. Unless that is allowed, one Error names all
/// such ops, each with its reason.
Graph use_ai_core(Graph graph, const Accelerator& chip, bool allows_fallback, bool keeps_branches);

}  // namespace kpack
