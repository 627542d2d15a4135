#pragma once

#include "compiler/passes/plan/plan.h"
#include "compiler/targets/target.h"

namespace kpack {

/// Gives each result of a graph of launches a buffer, and puts the launches in an order that keeps
/// few buffers alive. A phase ends wherever the next task needs a dim that a kernel has to report,
/// and branches and loops become jumps between phases.
Plan order_tasks(const Graph& graph, const Target& target);

}  // namespace kpack
