#pragma once

#include "compiler/passes/plan/plan.h"
#include "compiler/targets/target.h"

namespace kpack {

/// Makes one kernel of each loop whose trips are too short to share between threads. The runtime's
/// work between launches would be much of their time.
Plan inline_loops(Plan plan, const Target& target);

}  // namespace kpack
