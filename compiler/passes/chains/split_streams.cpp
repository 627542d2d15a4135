#include "compiler/passes/chains/split_streams.h"

#include "compiler/ir/rewrite.h"
#include "compiler/passes/analysis/streamed_weights.h"

namespace kpack {
namespace {

/// With more, a core's prefetchers fetch no faster.
constexpr int64_t most_streams = 4;
/// They take a few pages to get up to speed, so shorter streams are slower than a single one.
constexpr double least_stream_bytes = 16 << 10;

int64_t streams_for(const ScheduledNest& piece, const Target& target) {
  const Var& lane = piece.tiling.lane;
  const Workload work(piece.nest);
  const Access* weights = streamed_weights(piece.nest, work, lane);
  if (weights == nullptr || needs_fetching(*weights, work) || !lane.extent().is_constant() ||
      piece.schedule.rows > 1 || !work.conditions.empty())
    return 1;
  const double bytes =
      weights->trips() * weights->depth * likely(lane.extent()) * size_of(weights->load.dtype());
  const int64_t vectors = piece.schedule.vectors * std::ssize(work.reductions);
  return std::min({most_streams, static_cast<int64_t>(bytes / least_stream_bytes),
                   target.tile_registers / 2 / vectors,
                   lane.extent().constant() / piece.schedule.panel()});
}

/// The columns from `first`, in `streams` ranges of `length`.
ScheduledNest ranges_of(ScheduledNest piece, int64_t first, int64_t streams, int64_t length,
                        const Target& target) {
  const Var stream = Var::index(streams);
  const Var column = Var::index(length);
  Rewriter here;
  here.replace(piece.tiling.lane, first + stream * length + column);
  Nest nest{piece.nest.axes, here(piece.nest.position), here(piece.nest.value), piece.nest.outer};
  nest.axes[piece.schedule.lane_axis.value()] = column;
  piece.schedule.row_axis = nest.axes.size();
  piece.schedule.rows = streams;
  nest.axes.push_back(stream);
  return schedule_alike(piece, std::move(nest), target);
}

std::vector<ScheduledNest> split(const std::vector<ScheduledNest>& pieces, const Target& target) {
  std::vector<ScheduledNest> result;
  for (const ScheduledNest& piece : pieces) {
    const int64_t streams = streams_for(piece, target);
    if (streams < 2) {
      result.push_back(piece);
      continue;
    }
    const int64_t columns = piece.tiling.lane.extent().constant();
    const int64_t length = columns / streams / piece.schedule.panel() * piece.schedule.panel();
    result.push_back(ranges_of(piece, 0, streams, length, target));
    if (const int64_t left = columns - streams * length; left > 0)
      result.push_back(ranges_of(piece, columns - left, 1, left, target));
  }
  return result;
}

}  // namespace

Schedules split_streams(Schedules schedules, const Target& target) {
  for (ScheduledKernel& kernel : schedules.kernels) {
    for (Version& version : kernel.versions) {
      if (!version.has_bands) version.runs[0].nests = split(version.runs[0].nests, target);
    }
  }
  return schedules;
}

}  // namespace kpack
