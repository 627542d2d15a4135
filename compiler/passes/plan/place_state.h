#pragma once

#include "compiler/ir/entry.h"
#include "compiler/passes/plan/plan.h"
#include "compiler/targets/target.h"

namespace kpack {

/// Moves the last `count` inputs of a plan into the state, and has the last `count` outputs end up
/// in their places. A new value is made right there if its task can wait for all that read the old
/// one, and for all that may fail. Any other is made in the arena, and copied when the run ends.
Plan place_state(Plan plan, size_t count, const Target& target);

/// Lays the state's buffers end to end, and records that. A buffer's `index` is its part.
void describe_state(const std::vector<StateTensor>& tensors, const Plan& plan, const Target& target,
                    schema::VariantT& variant);

}  // namespace kpack
