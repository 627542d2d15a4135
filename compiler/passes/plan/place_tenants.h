#pragma once

#include <algorithm>

#include "compiler/passes/plan/plan.h"

namespace kpack {

/// A buffer that needs a place in the arena, at the size that is planned for.
struct Tenant {
  size_t buffer = 0;
  size_t epoch = 0;
  size_t first = 0;  ///< Its life, as in `Life`.
  size_t last = 0;
  int64_t bytes = 0;
  std::vector<Overlap> overlaps = {};  ///< Those that it is the lower of.
  std::vector<Tenant*> rivals = {};    ///< Those that are alive at some time when it is.
  int64_t offset = -1;

  /// How far below a rival it must start, unless it lies above.
  int64_t room_below(const Tenant& rival) const {
    const auto overlap = std::ranges::find(overlaps, rival.buffer, &Overlap::upper);
    return overlap != overlaps.end() ? overlap->distance : bytes;
  }
};

// Both give each tenant an offset, and list them from the lowest.

/// Epoch by epoch, and the largest first.
std::vector<Tenant*> place_quickly(std::vector<Tenant>& tenants);

/// Searches for an arena as small as `least`. The tenants are of one epoch.
std::vector<Tenant*> place_tightly(std::vector<Tenant>& tenants, int64_t least);

}  // namespace kpack
