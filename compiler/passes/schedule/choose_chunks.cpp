#include "compiler/passes/schedule/choose_chunks.h"

#include <algorithm>
#include <cmath>

#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

constexpr int64_t square_side = 64;
constexpr int64_t max_prefetching_tiles = 8;

/// Bytes that the given loads touch over `span` steps of an axis and their own reductions.
double footprint(const std::vector<const Access*>& accesses, const Var& axis, int64_t span) {
  double bytes = 0;
  for (const Access* access : accesses) {
    double elements = likely(access->depth * (access->position.mentions(axis) ? span : 1));
    for (const Var& loop : access->loops) {
      // The taps of a window mostly read what a neighbour has.
      const bool is_tap = stride_of(access->position, loop) == stride_of(access->position, axis);
      if (access->position.mentions(loop) && !is_tap) elements *= likely(loop.extent());
    }
    bytes += elements * size_of(access->load.dtype());
  }
  return bytes;
}

double tensor_bytes(const Access* access) {
  return likely(tensor_of(access->load).size()) * size_of(access->load.dtype());
}

/// A part of a square at the end costs too much unless there are several whole ones.
bool fills_squares(const Var& axis) {
  const int64_t extent = estimate(axis.extent());
  return extent > 4 * square_side || (extent > 0 && axis.extent() % square_side == 0);
}

class Chunker {
 public:
  Chunker(Schedule& plan, const Nest& nest, const Workload& work, const Target& target)
      : plan_(plan), nest_(nest), target_(target), operands_(work, plan.lane) {}

  void run(bool transposes) {
    const bool has_rows = operands_.is_contraction() && plan_.row;
    const double weight_bytes = has_rows ? tensor_bytes(operands_.vectors[0]) : 0;
    const bool by_rows = has_rows && weight_bytes < tensor_bytes(operands_.broadcasts[0]);
    if (has_rows && needs_panels(by_rows, weight_bytes)) {
      chunk_by_panels(by_rows);
    } else if (transposes && fills_squares(plan_.row) && fills_squares(plan_.lane)) {
      chunk_into_squares();
    } else {
      if (by_rows) move_groups_inside_rows();
      if (plan_.cycles.is_constant() && plan_.cycles.constant() < least_shared_cycles) return;
      double tile_cycles = likely(plan_.cycles);
      for (const TiledAxis& axis : plan_.axes) tile_cycles /= std::max(likely(axis.tiles()), 1.0);
      chunk_from(plan_.axes.size(), std::max(tile_cycles, 1.0),
                 std::min(cycles_per_block / 3.0, likely(plan_.cycles) / 4), false);
    }
  }

 private:
  /// Otherwise each tile of rows meets all the weights, and is then done with. That suits threads
  /// best, and is as quick while the weights stay in L2.
  bool needs_panels(bool by_rows, double weight_bytes) const {
    const double share_of_l2 = weight_bytes / likely(target_.l2_bytes);
    if (by_rows && (share_of_l2 < 0.25 || share_of_l2 > 0.75)) return share_of_l2 > 0.75;
    return plan_.axes.back().tiles() != 1 &&
           footprint(operands_.vectors, plan_.lane, estimate(plan_.lane.extent())) >
               0.5 * likely(target_.l1_bytes);
  }

  /// The weights are taken a panel at a time, against as many rows as L2 holds well. The rows get
  /// more of it where each further chunk of them would fetch the weights from beyond.
  void chunk_by_panels(bool by_rows) {
    const Access* weights = operands_.vectors[0];
    const double l2_bytes = likely(target_.l2_bytes);
    const double budget = (!by_rows && tensor_bytes(weights) > l2_bytes ? 0.6 : 0.35) * l2_bytes;
    // The windows of neighbouring tiles may overlap.
    const double tile_bytes =
        std::min(footprint(operands_.broadcasts, plan_.row, plan_.rows),
                 tensor_bytes(operands_.broadcasts[0]) / tiles_sharing_weights());
    const double half_the_rows = 0.6 * tile_bytes * tiles_sharing_weights();
    plan_.axes.back().chunk = 1;
    chunk_from(plan_.axes.size() - 1, tile_bytes,
               std::min(budget, by_rows ? half_the_rows : HUGE_VAL), true);
    if (by_rows) move_groups_inside_rows();

    if (tiles_sharing_weights() <= 1 || operands_.vectors.size() > 1 ||
        !weights->load->tensor->is_constant || tensor_bytes(weights) < l2_bytes / 8)
      return;
    Dim rows = 1;
    for (const TiledAxis& axis : plan_.axes) {
      if (!operands_.shares_vectors(axis.var)) continue;
      const int64_t in_chunk = axis.chunk * (axis.var == plan_.row ? plan_.rows : 1);
      rows = rows * (in_chunk > 0 ? min(axis.var.extent(), in_chunk) : axis.var.extent());
    }
    plan_.prefetching_rows = clamp(rows, 1, max_prefetching_tiles * plan_.rows);
  }

  /// In one unit of work.
  double tiles_sharing_weights() const {
    double tiles = 1;
    for (const TiledAxis& axis : plan_.axes) {
      if (operands_.shares_vectors(axis.var))
        tiles *= likely(axis.chunk > 0 ? min(axis.tiles(), axis.chunk) : axis.tiles());
    }
    return tiles;
  }

  /// Both sides of a large transpose then stay within few pages.
  void chunk_into_squares() {
    for (TiledAxis& axis : plan_.axes) axis.chunk = 1;
    plan_.axes[plan_.axes.size() - 2].chunk = square_side / plan_.rows;
    plan_.axes.back().chunk = square_side / plan_.panel;
    plan_.square_side = square_side;
  }

  /// Threads then divide the rows, as they do in the kernels around this one, and each finds its
  /// inputs in its own cache.
  void move_groups_inside_rows() {
    const auto stride = [&](const Var& var) {
      return estimate(stride_of(nest_.position, var).value_or(0));
    };
    std::stable_partition(plan_.axes.begin(), plan_.axes.end() - 1, [&](const TiledAxis& axis) {
      return operands_.shares_vectors(axis.var) || stride(axis.var) > stride(plan_.row);
    });
  }

  /// Takes whole axes, from before `end` outwards, while a unit's cost stays within `budget`.
  void chunk_from(size_t end, double cost, double budget, bool only_sharing) {
    for (size_t i = end; i-- > 0;) {
      TiledAxis& axis = plan_.axes[i];
      const int64_t tiles = std::max<int64_t>(estimate(axis.tiles()), 1);
      if (only_sharing && !operands_.shares_vectors(axis.var)) budget = 0;
      const auto fit = static_cast<int64_t>(std::clamp(budget / cost, 1.0, 1e9));
      if (fit < tiles) budget = 0;
      if (!axis.tiles().is_constant()) {
        axis.chunk = fit;
      } else if (fit < tiles) {
        axis.chunk = ceil_divide(tiles, ceil_divide(tiles, fit)).constant();
      }
      cost *= static_cast<double>(tiles);
    }
  }

  Schedule& plan_;
  const Nest& nest_;
  const Target& target_;
  Operands operands_;
};

}  // namespace

void choose_chunks(Schedule& plan, const Nest& nest, const Workload& work, const Target& target) {
  if (!target.is_microcontroller) {
    Chunker(plan, nest, work, target).run(work.reductions.empty() && plan.row);
  } else if (target.vector_bytes == 0 && plan.lane && !work.reductions.empty()) {
    // With so few registers, it pays to find a channel's weights and scales only once.
    std::rotate(plan.axes.begin(), plan.axes.end() - 1, plan.axes.end());
  }
}

}  // namespace kpack
