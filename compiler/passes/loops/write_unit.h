#pragma once

#include "compiler/passes/schedule/schedule.h"

namespace kpack {

struct ScheduledNest {
  Nest nest;
  Schedule plan;
  Tensor output;
};

/// Writes the loops and tiles of one unit of work. `outer` has a value for each of `Nest::outer`.
Block write_unit(const ScheduledNest& scheduled, const Index& outer, const Dim& unit,
                 const Target& target);

}  // namespace kpack
