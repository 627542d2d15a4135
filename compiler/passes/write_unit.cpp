#include "compiler/passes/write_unit.h"

#include <algorithm>

#include "compiler/ir/rewrite.h"
#include "compiler/passes/lower_reductions.h"
#include "compiler/passes/prefetch.h"

namespace kpack {
namespace {

class NestWriter {
 public:
  NestWriter(const Nest& nest, const Schedule& plan, const Target& target, Tensor output)
      : nest_(nest),
        plan_(plan),
        target_(target),
        output_(std::move(output)),
        interior_value_(nest.value) {
    Rewriter inside;
    for (const Dim& condition : plan.border_conditions)
      inside.replace(holds(condition), literal(DType::boolean, 1));
    interior_value_ = inside(nest.value);
  }

  Block write_unit(const Index& outer, const Dim& unit) {
    outer_ = outer;
    unit_ = unflatten(unit, plan_.chunks());
    return write_axis(0);
  }

 private:
  struct Place {
    Dim start;
    const Run* run;
  };

  Block write_axis(size_t depth) {
    if (depth == plan_.axes.size()) return write_tile();
    const TiledAxis& axis = plan_.axes[depth];
    const Dim begin = unit_[depth] * axis.chunk;
    const Dim end = axis.chunk > 0 ? begin + axis.chunk : axis.tiles();
    Block block;
    Dim first;  // The number of the run's first tile.
    for (const Run& run : axis.runs) {
      const auto body = [&](const Dim& tile) {
        places_.push_back({run.start + tile * run.size, &run});
        Block inner = write_axis(depth + 1);
        places_.pop_back();
        return inner;
      };
      if (run.count == 0) continue;
      if (run.count.range().high == 1 || run.most == Dim(1)) {
        const Expr is_due =
            axis.chunk > 0 ? begin <= first && first < end : literal(DType::boolean, 1);
        append(block, branch(run.count > 0 && is_due, body(0)));
      } else if (axis.chunk == 1) {
        append(block, branch(inside(begin - first, run.count), body(begin - first)));
      } else {
        append(block, loop(max(begin - first, 0),
                           axis.chunk > 0 ? min(end - first, run.count) : run.count, body));
      }
      first = first + run.count;
    }
    return block;
  }

  Block write_tile() const {
    Rewriter outer;
    outer.replace(nest_.outer, outer_);
    Index rows = {0};
    Index columns = {0};
    bool interior = false;
    for (size_t i = 0; i < places_.size(); ++i) {
      const auto& [start, run] = places_[i];
      const Var& var = plan_.axes[i].var;
      if (var == plan_.row) {
        interior = run->interior;
        for (rows.clear(); std::ssize(rows) < run->size;) rows.push_back(start + std::ssize(rows));
      } else if (var == plan_.lane) {
        columns = vectors_of(start, *run);
      } else {
        outer.replace(var, start);
      }
    }

    const Expr value = split_reductions(outer(interior ? interior_value_ : nest_.value),
                                        plan_.lane ? 1 : plan_.lanes,
                                        std::ssize(rows) * std::ssize(columns), target_);
    const Expr element = output_.stored({outer(nest_.position)});
    std::vector<Assignment> tile;
    Shape spans;
    for (const Var& axis : plan_.unrolled) spans.push_back(axis.extent());
    for (const Dim& row : rows) {
      for (const Dim& column : columns) {
        for (int64_t point = 0; point < volume(spans).constant(); ++point) {
          Rewriter here;
          here.replace(plan_.unrolled, unflatten(point, spans));
          if (plan_.row) here.replace(plan_.row, row);
          if (plan_.lane) here.replace(plan_.lane, column);
          tile.push_back({here(element), here(value)});
        }
      }
    }
    Block block;
    if (prefetches_outputs())
      block = prefetch_outputs(tile, stride_of(nest_.position, plan_.row).value_or(0) * plan_.rows);
    append(block, lower_tile(std::move(tile), target_));
    if (plan_.prefetching_rows != 0) add_weight_prefetches(block, std::ssize(rows));
    add_input_prefetches(block, std::ssize(rows));
    return block;
  }

  bool prefetches_outputs() const {
    return !target_.is_microcontroller && plan_.row && nest_.value->has_reduce &&
           output_.as<Scratch>() == nullptr &&
           likely(output_.size()) * size_of(output_.dtype()) > likely(target_.l2_bytes / 8);
  }

  /// For a plain product whose inputs outgrow the cache, and whose weights do not.
  void add_input_prefetches(Block& tile, int64_t rows) const {
    const Workload work(nest_);
    const Operands operands(work, plan_.lane);
    if (target_.is_microcontroller || !plan_.row || !operands.is_contraction()) return;
    const Access& inputs = *operands.broadcasts[0];
    const auto bytes = [](const Access* access) {
      return estimate(tensor_of(access->load).size()) * size_of(access->load.dtype());
    };
    const Dim row_elements = static_cast<int64_t>(inputs.trips()) * inputs.depth;
    if (inputs.loops.size() == 1 && stride_of(inputs.position, plan_.row) == row_elements &&
        bytes(&inputs) > 2 * target_.l2_bytes && bytes(operands.vectors[0]) < target_.l2_bytes / 2)
      prefetch_next_rows(tile, tensor_of(inputs.load), rows, row_elements.constant());
  }

  void add_weight_prefetches(Block& tile, int64_t rows) const {
    const Workload work(nest_);
    const auto weights = std::ranges::find_if(work.accesses, [&](const Access& access) {
      return access.is_reduced() && access.position.mentions(plan_.lane);
    });
    Dim first;
    for (size_t i = 0; i < places_.size(); ++i) {
      const TiledAxis& axis = plan_.axes[i];
      if (!weights->position.mentions(axis.var))
        first = first * axis.var.extent() + places_[i].start;
    }
    prefetch_next_panel(tile, static_cast<int64_t>(weights->trips()) * plan_.panel * weights->depth,
                        {first, rows, plan_.prefetching_rows});
  }

  /// The positions along the lane axis of each vector in a tile.
  Index vectors_of(const Dim& start, const Run& run) const {
    Index vectors;
    for (int64_t offset = 0; offset < run.size; offset += plan_.lanes) {
      const Dim used = clamp(run.used - offset, 0, plan_.lanes);
      if (used == 0) break;
      vectors.push_back(start + offset +
                        (used == plan_.lanes ? whole_vector_ : Var::index(used, plan_.lanes)));
    }
    return vectors;
  }

  const Nest& nest_;
  const Schedule& plan_;
  const Target& target_;
  Tensor output_;
  Expr interior_value_;
  Var whole_vector_ = Var::index(plan_.lanes, plan_.lanes);
  Index outer_;
  Index unit_;
  std::vector<Place> places_;
};

}  // namespace

Block write_unit(const ScheduledNest& scheduled, const Index& outer, const Dim& unit,
                 const Target& target) {
  return NestWriter(scheduled.nest, scheduled.plan, target, scheduled.output)
      .write_unit(outer, unit);
}

}  // namespace kpack
