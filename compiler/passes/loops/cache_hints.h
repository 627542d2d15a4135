#pragma once

#include "compiler/passes/schedule/choose_schedule.h"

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
  CacheHints(const ScheduledNest& scheduled, const Target& target)
      : nest_(scheduled.nest),
        schedule_(scheduled.schedule),
        tiling_(scheduled.tiling),
        output_(scheduled.output),
        lookaheads_(scheduled.lookaheads),
        target_(target),
        work_(nest_) {}

  Stmts apply(Stmts tile, const TilePlace& place) const;

 private:
  bool outgrows(const Tensor& tensor, double share_of_l2) const;
  bool bypasses_cache() const;
  Stmts next_outputs(const TilePlace& place) const;
  Stmts next_square(const TilePlace& place) const;
  Stmts next_lookup(const TilePlace& place) const;
  Stmts next_windows(const TilePlace& place) const;
  void fetch_weights(Stmts& tile, const TilePlace& place) const;
  void fetch_streams(Stmts& tile) const;
  void look_ahead(Stmts& tile, const Lookahead& lookahead, const TilePlace& place) const;
  void fetch_inputs(Stmts& tile, const TilePlace& place) const;

  const Nest& nest_;
  const Schedule& schedule_;
  const Tiling& tiling_;
  Tensor output_;
  const std::vector<Lookahead>& lookaheads_;
  const Target& target_;
  Workload work_;
};

}  // namespace kpack
