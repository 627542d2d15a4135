#pragma once

#include "compiler/passes/plan/plan.h"

namespace kpack {

/// In positions in the serial order of all tasks, inclusive. It is empty for a part of a buffer.
struct Life {
  size_t first = SIZE_MAX;
  size_t last = 0;
  bool outlasts_trip = false;  ///< Of some loop, so its last reader may yet run again.
};

/// For each buffer, when it may hold something under any order of tasks that the events allow.
std::vector<Life> find_lifetimes(const Plan& plan);

}  // namespace kpack
