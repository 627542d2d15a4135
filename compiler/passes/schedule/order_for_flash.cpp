#include "compiler/passes/schedule/order_for_flash.h"

#include <algorithm>

#include "compiler/ir/rewrite.h"
#include "compiler/ir/word_dot.h"
#include "compiler/passes/analysis/cost_model.h"

namespace kpack {
namespace {

/// A kernel then takes less than 2 KiB of stack, with its own frame and the runtime's.
constexpr int64_t max_staged_bytes = 1152;

/// How many tiles read each panel.
double tiles_per_panel(const Tiling& tiling) {
  double tiles = 1;
  for (const TiledAxis& axis : tiling.axes)
    tiles *= axis.var == tiling.lane ? 1 : likely(axis.tiles());
  return tiles;
}

bool is_worth_staging(const Schedule& schedule, const Tiling& tiling, const Nest& nest,
                      const Workload& work, const Target& target) {
  if (!work.dot.defined() || is_word_dot(work.dot) || !tiling.lane.extent().is_constant())
    return false;
  const Expr& weights = work.dot[1];
  if (!mentioned(nest.outer, weights).empty() || mentioned(nest.axes, weights).size() > 1)
    return false;
  const double bytes =
      bytes_of(tensors_read(weights)[0]) / likely(tiling.lane.extent()) * schedule.panel();
  return bytes <= max_staged_bytes && pays_to_stage(bytes, tiles_per_panel(tiling), target);
}

}  // namespace

void order_for_flash(Schedule& schedule, const Tiling& tiling, const Nest& nest,
                     const Workload& work, const Target& target) {
  if (!tiling.lane || work.reductions.empty()) return;
  const auto move_outermost = [&](size_t axis) {
    std::ranges::stable_partition(schedule.loops,
                                  [&](const Schedule::Loop& loop) { return loop.axis == axis; });
  };
  // A vector of plain sums gains nothing by staying with its channels.
  if (target.vector_bytes > 0 && !work.dot.defined()) return;
  // The tiles at the ends of a row have code of their own. Each kind stays in the cache if it runs
  // to its end, but a window of dots would then have to work out its rows for every tile.
  const bool has_kinds = std::ranges::any_of(tiling.axes, [&](const TiledAxis& axis) {
    return axis.var == tiling.row && axis.runs.size() > 1;
  });
  if (has_kinds && (!work.dot.defined() || work.conditions.empty()))
    move_outermost(*schedule.row_axis);
  // A panel's weights and scales are found once, and stay in the cache.
  move_outermost(*schedule.lane_axis);
  schedule.stages_panel = is_worth_staging(schedule, tiling, nest, work, target);
}

}  // namespace kpack
