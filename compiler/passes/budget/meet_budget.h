#pragma once

#include "compiler/passes/chains/schedule_kernels.h"
#include "compiler/passes/plan/plan.h"

namespace kpack {

struct Budget {
  int64_t bytes;                     ///< For the arena.
  size_t streams;                    ///< That the plan will be spread over.
  std::vector<Region> regions = {};  ///< If the bytes are not all in one memory.

  /// The arena that a plan will need, once the later passes have been over it.
  int64_t spent_by(Plan plan) const;
  bool is_met_by(const Plan& plan) const;
};

/// Spends as little time as it can to bring the arena within the budget. It reorders tasks, drops
/// copies that only save time, and runs neighbouring layers a few rows at a time, so that what they
/// pass on never exists whole. A plan that fits stays as it is. If none does, this gives the
/// smallest, which is the same for any budget.
Plan meet_budget(Plan plan, const Budget& budget, const Schedules& schedules, const Target& target);

}  // namespace kpack
