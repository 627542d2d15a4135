#pragma once

#include "compiler/passes/schedule/schedule.h"

namespace kpack {

/// Where a tile lies in its nest.
struct TilePlace {
  Index outer;
  Index corner;  ///< Along each axis of the schedule.
  int64_t rows;
  Index columns;  ///< Of each vector.
  std::vector<Assignment> assignments;
};

/// Tells the cache what a host's processor would not foresee: what the next tiles will read and
/// write, and which results it need not keep.
class CacheHints {
 public:
  CacheHints(const Nest& nest, const Schedule& plan, Tensor output, const Target& target)
      : nest_(nest), plan_(plan), output_(std::move(output)), target_(target), work_(nest) {}

  Block apply(Block tile, const TilePlace& place) const;

 private:
  bool outgrows(const Tensor& tensor, double share_of_l2) const;
  bool bypasses_cache() const;
  Block next_outputs(const TilePlace& place) const;
  Block next_square(const TilePlace& place) const;
  Block next_lookup(const TilePlace& place) const;
  Block next_windows(const TilePlace& place) const;
  void fetch_weights(Block& tile, const TilePlace& place) const;
  void fetch_inputs(Block& tile, const TilePlace& place) const;

  const Nest& nest_;
  const Schedule& plan_;
  Tensor output_;
  const Target& target_;
  Workload work_;
};

}  // namespace kpack
