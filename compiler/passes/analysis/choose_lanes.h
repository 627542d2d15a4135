#pragma once

#include "compiler/passes/analysis/accesses.h"

namespace kpack {

/// The axis whose elements should fill the lanes of a vector. It is absent if the nest does better
/// to vectorise its reductions along their own loops, or not at all.
Var choose_lane_axis(const Nest& nest, const Workload& work, int lanes);

/// The loop of a reduction that it can be vectorised along, if any.
Var choose_lane_loop(const Expr& reduction, int lanes);

}  // namespace kpack
