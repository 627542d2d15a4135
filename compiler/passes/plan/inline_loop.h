#pragma once

#include "compiler/passes/plan/plan.h"
#include "compiler/targets/target.h"

namespace kpack {

/// One task that makes all the trips of `loop`, if `tasks`, which make one, are too short to share
/// between threads. The runtime's work between launches would be much of their time.
std::optional<Task> inline_loop(const Loop& loop, const std::vector<Task>& tasks, const Plan& plan,
                                const Target& target);

}  // namespace kpack
