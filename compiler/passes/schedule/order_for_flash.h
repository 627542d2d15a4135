#pragma once

#include "compiler/passes/schedule/tiling.h"
#include "compiler/targets/target.h"

namespace kpack {

/// Orders the loops of a nest on a microcontroller, whose code and weights come from slow flash
/// through small caches, and decides whether its weights are worth copying to the stack.
void order_for_flash(Schedule& schedule, const Tiling& tiling, const Nest& nest,
                     const Workload& work, const Target& target);

}  // namespace kpack
