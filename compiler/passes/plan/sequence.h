#pragma once

#include "compiler/passes/plan/plan.h"
#include "compiler/targets/target.h"

namespace kpack {

/// Lowers each tensor of a fused graph to a task that fills a buffer, in an order that keeps few
/// buffers alive. A phase ends wherever the next task needs a dim that a kernel has to report, and
/// branches and loops become jumps between phases. `keeps_branches` is as for `fuse`.
Plan sequence(const Graph& graph, const Target& target, bool keeps_branches);

}  // namespace kpack
