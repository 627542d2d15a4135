#include "compiler/passes/schedule/schedule.h"

#include <algorithm>
#include <cmath>

#include "compiler/ir/rewrite.h"
#include "compiler/passes/analysis/choose_lanes.h"
#include "compiler/passes/schedule/choose_chunks.h"
#include "compiler/passes/schedule/use_dots.h"

namespace kpack {
namespace {

constexpr int64_t bytes_per_cycle = 20;
constexpr int64_t max_rows = 14;
constexpr int64_t max_unrolled_points = 36;
/// Past this many rows near the padding, tiles made for each position are not worth their code.
constexpr int64_t max_border_rows = 8;

int64_t ceil_ratio(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// The tiles for a symbolic remainder: powers of two, and three, since tiny tiles run poorly.
int64_t next_tail_size(int64_t size) {
  return size == 4 ? 3 : static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size - 1)));
}

/// Whole tiles, with the two at the ends sharing what is left so that neither is tiny.
std::vector<Run> balanced_runs(int64_t extent, int64_t size) {
  const int64_t middle = ceil_ratio(extent, size) - 2;
  if (middle < 0) return {{0, 1, extent, extent}};
  const int64_t last = (extent - middle * size) / 2;
  const int64_t first = extent - middle * size - last;
  return {{0, 1, first, first}, {first, middle, size, size}, {extent - last, 1, last, last}};
}

class Scheduler {
 public:
  Scheduler(const Nest& nest, const Workload& work, const Target& target, Schedule lanes)
      : nest_(nest),
        work_(work),
        target_(target),
        plan_(std::move(lanes)),
        operands_(work, plan_.lane) {}

  Schedule run() {
    choose_unrolled_axes();
    choose_row_axis();
    find_interior();
    choose_tile();
    for (const Var& axis : nest_.axes) {
      if (axis != plan_.row && axis != plan_.lane && std::ranges::count(plan_.unrolled, axis) == 0)
        plan_.axes.push_back({axis, {{0, axis.extent()}}});
    }
    if (plan_.row) plan_.axes.push_back({plan_.row, row_runs()});
    if (plan_.lane) plan_.axes.push_back({plan_.lane, lane_runs()});
    estimate_costs();
    return plan_;
  }

 private:
  struct Tile {
    int64_t rows = 1;
    int64_t vectors = 1;
  };

  int64_t rows_available() const {
    return plan_.row ? std::max<int64_t>(estimate(plan_.row.extent()), 1) : 1;
  }
  int64_t vectors_available() const {
    return ceil_ratio(std::max<int64_t>(estimate(plan_.lane.extent()), 1), plan_.lanes);
  }

  void choose_unrolled_axes() {
    for (const Var& axis : nest_.axes) {
      const int64_t extent = axis.extent().constant();
      if (!plan_.lane || !is_spanned(axis, work_) ||
          unrolled_points_ * extent > max_unrolled_points)
        continue;
      plan_.unrolled.push_back(axis);
      unrolled_points_ *= extent;
    }
  }

  void choose_row_axis() {
    if (!plan_.lane || !plan_.unrolled.empty()) return;
    double best = 0;
    for (const Var& axis : nest_.axes) {
      if (axis == plan_.lane) continue;
      auto score = static_cast<double>(std::min<int64_t>(estimate(axis.extent()), 4));
      if (operands_.shares_vectors(axis)) score *= 4;
      if (work_.reductions.empty() ? !transposes_with(axis)
                                   : operands_.is_contraction() && !operands_.shares_vectors(axis))
        continue;
      if (score >= best) plan_.row = axis;
      best = std::max(best, score);
    }
  }

  /// Whether a square tile would let a strided load be done as whole vectors and shuffles.
  bool transposes_with(const Var& axis) const {
    return estimate(axis.extent()) >= plan_.lanes && plan_.lanes > 1 && plan_.lanes <= 16 &&
           std::ranges::any_of(work_.accesses, [&](const Access& access) {
             const auto stride = stride_of(access.position, plan_.lane);
             return stride && estimate(*stride) > 2 && stride_of(access.position, axis) == Dim(1);
           });
  }

  /// Finds the rows at which every condition on the row holds, whatever the other variables are.
  void find_interior() {
    if (!plan_.row || work_.reductions.empty()) return;
    const Dim extent = plan_.row.extent();
    interior_end_ = extent;
    for (const Dim& condition : work_.conditions) {
      const Dim stride = stride_of(condition, plan_.row).value_or(0);
      const auto deficit = capacity_of(stride * plan_.row - condition);
      if (stride == 0 || !stride.is_constant() || !deficit) continue;
      plan_.border_conditions.push_back(condition);
      if (stride.constant() > 0) {
        interior_begin_ = max(interior_begin_, ceil_divide(*deficit, stride));
      } else {
        interior_end_ = min(interior_end_, -*deficit / -stride + 1);
      }
    }
    interior_begin_ = min(interior_begin_, extent);
    interior_end_ = max(interior_end_, interior_begin_);
  }

  /// Cycles per reduction step over all tiles: two multiply-adds can start in each.
  double contraction_cycles(int64_t rows, int64_t vectors) const {
    const auto tile = [&](int64_t r, int64_t v) {
      if (v == 0) return 0.0;
      // One instruction at a time; and a narrow last panel is padded, which wastes flash.
      if (target_.is_microcontroller) return static_cast<double>(r * vectors + r + vectors);
      const auto loads = static_cast<double>(r + v);
      const auto sums =
          static_cast<double>(std::max<int64_t>(r * v, target_.accumulators_in_flight));
      const double panel_bytes = operands_.vectors[0]->trips() * likely(v * target_.vector_bytes);
      const double misses = panel_bytes > likely(target_.l1_bytes) ? likely(v) : 0;
      return std::max(sums / 2, loads / target_.vector_loads_per_cycle) + 0.08 * loads +
             0.15 * misses;
    };
    double cycles = 0;
    const int64_t panels = vectors_available() / vectors;
    for (const Run& run : balanced_runs(rows_available(), rows)) {
      cycles += static_cast<double>(run.count.constant()) *
                (static_cast<double>(panels) * tile(run.size, vectors) +
                 tile(run.size, vectors_available() % vectors));
    }
    return cycles;
  }

  /// The rows of a tile read the same inputs at different taps of an unrolled innermost loop. Each
  /// input is then loaded once, and the weights of all those taps are held.
  int64_t overlapping_taps() const {
    const Access& input = *operands_.broadcasts.front();
    if (!plan_.row || input.loops.empty() || work_.dot.defined()) return 1;
    const int64_t taps = estimate(input.loops.back().extent());
    const auto stride = [&](const Var& var) {
      return estimate(stride_of(input.position, var).value_or(0));
    };
    const bool overlaps = stride(plan_.row) > 0 &&
                          stride(plan_.row) < taps * stride(input.loops.back()) &&
                          stride(plan_.row) % stride(input.loops.back()) == 0;
    return overlaps && taps < 8 ? taps : 1;
  }

  /// A tile holds on to its vector operands if it has several rows.
  bool fits_registers(int64_t sums, int64_t held) const {
    const bool uses_fpu =
        target_.float_registers > 0 && work_.reductions[0].dtype() == DType::float32;
    const int registers = uses_fpu ? target_.float_registers : target_.vector_registers;
    if (!work_.dot.defined()) return sums + held + (target_.has_fma ? 1 : 2) <= registers;
    return sums + ((held > 0 ? held : 2) + 1) * target_.dot.operand_registers <=
           target_.dot.registers;
  }

  void choose_tile() {
    if (!plan_.lane) return;
    int64_t most_vectors = std::min<int64_t>(vectors_available(), 8);
    if (!plan_.lane.extent().is_constant())
      most_vectors =
          std::min<int64_t>(most_vectors, plan_.lanes > 1 && is_affine_in_lane() ? 2 : 1);
    const Tile tile = work_.reductions.empty()     ? elementwise_tile()
                      : operands_.is_contraction() ? contraction_tile(most_vectors)
                                                   : reduction_tile();
    plan_.rows = tile.rows;
    plan_.panel = std::min(tile.vectors, most_vectors) * plan_.lanes;
  }

  Tile elementwise_tile() const {
    if (!plan_.unrolled.empty()) return {};
    if (!plan_.row)
      return {1, !target_.is_microcontroller ? 4 : work_.other_operations > 12 ? 1 : 2};
    // A transpose writes whole cache lines.
    return {plan_.lanes,
            target_.is_microcontroller ? 1 : std::max(cache_line / target_.vector_bytes, 1)};
  }

  Tile contraction_tile(int64_t most_vectors) const {
    Tile best;
    double least = HUGE_VAL;
    for (int64_t v = 1; v <= most_vectors; ++v) {
      for (int64_t r = 1; r <= std::min(max_rows, rows_available()); ++r) {
        const double cycles = contraction_cycles(r, v);
        if (cycles >= least || !fits_registers(std::ssize(work_.reductions) * r * v,
                                               r > 1 ? v * overlapping_taps() : 0))
          continue;
        least = cycles;
        best = {r, v};
      }
    }
    return best;
  }

  /// Sums take half the registers, or two thirds of scalar ones.
  Tile reduction_tile() const {
    const int registers =
        target_.vector_bytes == 0 ? target_.vector_registers * 2 / 3 : target_.vector_registers / 2;
    const int64_t room = std::max<int64_t>(registers / std::ssize(work_.reductions), 1);
    const int64_t rows = std::min({rows_available(), room, max_rows});
    return {rows, room / rows};
  }

  /// If so, a vector of a tail that has no lane in use touches no memory.
  bool is_affine_in_lane() const {
    return std::ranges::none_of(work_.conditions,
                                [&](const Dim& c) { return c.mentions(plan_.lane); }) &&
           std::ranges::all_of(work_.accesses, [&](const Access& a) {
             return stride_of(a.position, plan_.lane).has_value();
           });
  }

  std::vector<Run> row_runs() const {
    const Dim extent = plan_.row.extent();
    if (work_.reductions.empty()) {
      const Dim whole = extent / plan_.rows;
      return {{0, whole, plan_.rows, plan_.rows}, {whole * plan_.rows, extent % plan_.rows}};
    }
    const Dim border = extent - interior_end_ + interior_begin_;
    if (extent.is_constant() && border.is_constant() && border.constant() <= max_border_rows) {
      return static_row_runs(extent.constant());
    }
    // Rows near the padding go one at a time, each with its window cut to fit.
    std::vector<Run> runs = {{0, interior_begin_}};
    Dim start = interior_begin_;
    for (int64_t size = plan_.rows; size > 1; size = next_tail_size(size)) {
      const Dim count = (interior_end_ - start) / size;
      runs.push_back({start, count, size, size, true,
                      size < plan_.rows ? std::optional<Dim>(1) : std::nullopt});
      start = start + count * size;
    }
    runs.push_back({start, extent - start});
    return runs;
  }

  /// A tile that touches the padding is a run of its own, so that its position is a constant and
  /// the work on padding folds away.
  std::vector<Run> static_row_runs(int64_t extent) const {
    std::vector<Run> runs;
    const auto add = [&](int64_t start, int64_t count, int64_t size, bool interior) {
      if (count == 0) return;
      if (interior && !runs.empty() && runs.back().interior && runs.back().size == size) {
        runs.back().count = runs.back().count + count;
      } else {
        runs.push_back({start, count, size, size, interior});
      }
    };
    std::vector<Run> tiles = balanced_runs(extent, plan_.rows);
    if (plan_.border_conditions.empty() && tiles.size() == 3) std::swap(tiles[0], tiles[1]);
    int64_t start = 0;
    for (const Run& run : tiles) {
      for (int64_t left = run.count.constant(); left > 0;) {
        const int64_t inside =
            start < interior_begin_.constant() ? 0 : (interior_end_.constant() - start) / run.size;
        const int64_t count = std::clamp<int64_t>(inside, 1, left);
        add(start, count, run.size, inside > 0);
        start += count * run.size;
        left -= count;
      }
    }
    return runs;
  }

  std::vector<Run> lane_runs() const {
    const Dim extent = plan_.lane.extent();
    const Dim whole = extent / plan_.panel;
    const Dim left = extent % plan_.panel;
    return {{0, whole, plan_.panel, plan_.panel},
            {whole * plan_.panel, min(left, 1), left.is_constant() ? left.constant() : plan_.panel,
             left}};
  }

  void estimate_costs() {
    // An unrolled tile does most of its work once for a whole row, and is bound by memory.
    const Dim operations = work_.reduced_operations + work_.other_operations / unrolled_points_;
    const int64_t overhead = plan_.unrolled.empty() ? 4 : 12;
    const int64_t per_cycle = (plan_.lane || !work_.reductions.empty() ? plan_.lanes : 1) *
                              int64_t{operands_.is_contraction() ? 4 : 2};
    Dim points = 1;
    for (const Var& axis : nest_.axes) points = points * axis.extent();
    plan_.operations = points * operations;
    const Dim arithmetic = points * (operations + overhead) / per_cycle;
    const Dim memory = bytes_touched(nest_, work_) / bytes_per_cycle;
    plan_.cycles = estimate(memory) > estimate(arithmetic) ? memory : arithmetic;
  }

  const Nest& nest_;
  const Workload& work_;
  const Target& target_;
  Schedule plan_;
  Operands operands_;
  int64_t unrolled_points_ = 1;
  Dim interior_begin_;
  Dim interior_end_;
};

}  // namespace

Dim TiledAxis::tiles() const {
  Dim total;
  for (const Run& run : runs) total = total + run.count;
  return total;
}

Shape Schedule::chunks() const {
  Shape counts;
  for (const TiledAxis& axis : axes)
    counts.push_back(axis.chunk > 0 ? ceil_divide(axis.tiles(), axis.chunk) : 1);
  return counts;
}

Schedule schedule(const Nest& nest, const Workload& work, const Target& target) {
  Schedule plan;
  plan.lanes = std::max(1, target.vector_bytes / work.element_bytes);
  plan.lane = work.dot.defined() ? channel_of(nest, work.dot[0], work.dot[1])
                                 : choose_lane_axis(nest, work, plan.lanes);
  plan = Scheduler(nest, work, target, std::move(plan)).run();
  choose_chunks(plan, nest, work, target);
  return plan;
}

}  // namespace kpack
