#pragma once

#include "compiler/passes/budget/timetable.h"

namespace kpack {

/// Puts a loop in place of a group's tasks. `plan` is the one that its steps are of, but for later
/// groups. `trip` is a late dim for the loop to count in. With no target, the kernels stay empty,
/// which is enough to size the arena.
void roll_group(Plan& plan, const Timetable& table, const Var& trip, const Target* target);

}  // namespace kpack
