#pragma once

#include "compiler/passes/plan/plan.h"

namespace kpack {

/// Gives each buffer of the arena one of the regions, and the busiest buffers the fastest. If they
/// cannot all be fitted, the largest region overflows.
Plan assign_regions(Plan plan, const std::vector<Region>& regions);

/// Whether a region can hold the buffers that it has been given.
bool has_room(const Plan& plan, size_t region);

}  // namespace kpack
