#pragma once

#include "compiler/passes/schedule/tiling.h"
#include "compiler/targets/target.h"

namespace kpack {

/// Orders a schedule's loops and groups their tiles into chunks, for the caches and the threads.
/// The row axis and then the lane axis must come last. `cycles` is the time of the whole nest.
void choose_chunks(Schedule& schedule, const Tiling& tiling, const Nest& nest, const Workload& work,
                   const Dim& cycles, const Target& target);

}  // namespace kpack
