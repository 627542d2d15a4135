#pragma once

#include "schema/pack_generated.h"

namespace kpack::cli {

/// Bytes of the arena that hold one tensor, from the step that first writes it to its last use.
struct ArenaBlock {
  int64_t offset = 0;
  int64_t bytes = 0;
  size_t first_step = 0;
  size_t last_step = 0;
};

/// Recovers the arena's plan, which a pack does not record, by following its steps once in their
/// serial order, with every dim at its upper end. There are no blocks if the arena is unbounded.
std::vector<ArenaBlock> find_arena_blocks(const schema::VariantT& variant);

}  // namespace kpack::cli
