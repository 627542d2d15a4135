#pragma once

#include "compiler/passes/schedule/choose_schedule.h"

namespace kpack {

/// Writes the loops and tiles of one unit of work. `outer` has a value for each of `Nest::outer`.
Stmts write_unit(const ScheduledNest& scheduled, const Index& outer, const Dim& unit,
                 const Target& target);

}  // namespace kpack
