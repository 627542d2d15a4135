#pragma once

#include "compiler/passes/schedule/schedule.h"

namespace kpack {

/// Groups a schedule's tiles into units of work, and orders its axes, for the caches and threads.
/// The row axis and then the lane axis must come last.
void choose_chunks(Schedule& plan, const Nest& nest, const Workload& work, const Target& target);

}  // namespace kpack
