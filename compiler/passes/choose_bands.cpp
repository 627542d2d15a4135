#include "compiler/passes/choose_bands.h"

#include <cmath>
#include <span>

#include "compiler/ir/rewrite.h"
#include "compiler/passes/schedule.h"

namespace kpack {
namespace {

/// Fewer rows than this make poor tiles.
constexpr int least_reuse = 12;
/// With this many, one more for some thread matters little.
constexpr double enough_bands = 12;

const std::vector<Var>& axes_of(const Stage& stage) { return stage.tensor.as<Compute>()->axes; }
bool is_cut(const Stage& stage, const Var& axis) { return std::ranges::count(stage.cut, axis) > 0; }
bool is_weights(const Access& access) {
  return access.is_reduced() && access.load->tensor->is_constant;
}

/// Whether many of its channels read the same inputs, each with weights of its own.
bool is_dense_layer(const Stage& stage, const Workload& work) {
  return std::ranges::any_of(axes_of(stage), [&](const Var& axis) {
    const Operands operands(work, axis);
    return operands.is_contraction() && is_weights(*operands.vectors[0]);
  });
}

std::span<const Stage> producers_of(const Chain& chain) {
  return std::span(chain.stages).first(chain.stages.size() - 1);
}

/// At the upper ends of symbolic dims.
double scratch_per_row(const Chain& chain) {
  double total = 0;
  for (const Stage& stage : producers_of(chain)) {
    double bytes = stage.overwriter ? 0 : size_of(stage.tensor.dtype());
    for (const Var& axis : axes_of(stage))
      bytes *= is_cut(stage, axis) ? 1 : static_cast<double>(axis.extent().range().high);
    total += bytes;
  }
  return total;
}

/// Whether a band of the stage is one piece of memory, or pieces of at least a cache line.
bool is_compact(const Stage& stage) {
  std::vector<Var> axes = axes_of(stage);
  std::erase_if(axes, [](const Var& axis) { return axis.extent() == 1; });
  if (std::ranges::equal(stage.cut, std::span(axes).first(stage.cut.size()))) return true;
  double piece = size_of(stage.tensor.dtype());
  for (; !is_cut(stage, axes.back()); axes.pop_back()) piece *= likely(axes.back().extent());
  return piece >= cache_line;
}

/// Puts the cut axes in the order that the largest producer has them in memory.
void sort_cuts(Chain& chain) {
  const Stage lead = std::ranges::max(producers_of(chain), {},
                                      [](const Stage& s) { return estimate(s.tensor.size()); });
  for (Stage& stage : chain.stages) {
    std::vector<Var> sorted;
    for (const Var& axis : axes_of(lead)) {
      const auto place = std::ranges::find(lead.cut, axis);
      if (place != lead.cut.end())
        sorted.push_back(stage.cut[static_cast<size_t>(place - lead.cut.begin())]);
    }
    stage.cut = std::move(sorted);
  }
}

/// The count nearest to `wanted` that leaves no remainder, which would need code of its own.
int64_t dividing_rows(const Dim& extent, double least, double wanted, double most) {
  const auto start = static_cast<int64_t>(wanted);
  for (int64_t step = 0; step <= start; ++step) {
    for (const int64_t rows : {start + step, start - step}) {
      if (likely(rows) >= std::max(least, wanted / 2) && likely(rows) <= most &&
          (extent.is_constant() ? extent.constant() % rows : rows % least_reuse) == 0)
        return rows;
    }
  }
  return start;
}

}  // namespace

const Workload& BandChooser::work_of(const Stage& stage) {
  const Nest nest{axes_of(stage), 0, stage.tensor.as<Compute>()->body};
  return workloads_.try_emplace(stage.tensor, nest).first->second;
}

bool BandChooser::has_weights(const Chain& chain) {
  return std::ranges::any_of(chain.stages, [&](const Stage& stage) {
    return std::ranges::any_of(work_of(stage).accesses, is_weights);
  });
}

/// A stage's tiles need their axes whole: those of its weights, those that it divides, and the one
/// along which they treat borders apart. A transform tests its borders in every tile anyway.
bool BandChooser::can_cut(const Stage& stage, bool has_axes_left) {
  const Workload& work = work_of(stage);
  const Var& axis = stage.cut.back();
  const bool has_border =
      std::ranges::any_of(work.conditions, [&](const Dim& c) { return c.mentions(axis); });
  const auto spans = [&](const Var& other) { return is_spanned(other, work); };
  const bool keeps_borders =
      work.reductions.empty() ? std::ranges::any_of(axes_of(stage), spans) : has_axes_left;
  return (!has_border || keeps_borders) &&
         std::ranges::none_of(work.accesses, [&](const Access& access) {
           return access.position.mentions(axis) && !access.position.reads_data() &&
                  (is_weights(access) || !stride_of(access.position, axis));
         });
}

double BandChooser::cycles_of(const Chain& chain) {
  double cycles = 0;
  for (const Stage& stage : chain.stages) {
    const Workload& work = work_of(stage);
    cycles += likely(stage.tensor.size()) *
              likely(work.reduced_operations / 2 + work.other_operations + 2) * work.element_bytes /
              (2 * target_.vector_bytes);
  }
  return cycles;
}

/// Infinite if no number of rows keeps the reuse that the stages have apart.
double BandChooser::least_rows(const Chain& chain) {
  double rows = 1;
  for (const Stage& stage : chain.stages) {
    for (const Access& access : work_of(stage).accesses) {
      if (!access.is_reduced()) continue;
      const auto shares = [&](const Var& axis) { return !access.position.mentions(axis); };
      const double wanted = std::min<double>(points(axes_of(stage), shares), least_reuse);
      const double in_row = points(
          axes_of(stage), [&](const Var& axis) { return shares(axis) && !is_cut(stage, axis); });
      if (in_row < wanted)
        rows = std::max(rows, shares(stage.cut.back()) ? std::ceil(wanted / in_row) : HUGE_VAL);
    }
  }
  return rows;
}

/// What one band after another reads again, such as weights or keys.
double BandChooser::bytes_reread(const Chain& chain) {
  double bytes = 0;
  for (const Stage& stage : chain.stages) {
    for (const Access& access : work_of(stage).accesses) {
      if (access.position.mentions(stage.cut.back())) continue;
      const auto spans = [&](const Var& var) {
        return access.position.mentions(var) && !is_cut(stage, var);
      };
      bytes += points(axes_of(stage), spans) * points(access.loops, spans) *
               size_of(access.load.dtype());
    }
  }
  return bytes;
}

double BandChooser::most_rows(const Chain& chain) {
  if (bytes_reread(chain) > likely(target_.l2_bytes / 2)) return 0;
  // Apart, products can share out their weights, however few the rows turn out to be.
  const bool counts_on_least = has_weights(chain);
  const std::vector<Var>& cut = chain.stages[0].cut;
  double rows = 1;
  for (const Var& axis : cut)
    rows *= likely(counts_on_least ? axis.extent().range().low : axis.extent());
  const double cycles = cycles_of(chain);
  const double bands =
      cycles < least_shared_cycles
          ? 1
          : std::clamp(2 * std::floor(cycles / cycles_per_block / 2), 2.0, enough_bands);
  return std::floor(std::min(
      {max_scratch_bytes / scratch_per_row(chain), likely(cut.back().extent()), rows / bands}));
}

std::optional<Chain> BandChooser::choose(Chain chain) {
  // Two would push each other's weights out of the cache.
  if (std::ranges::count_if(chain.stages,
                            [&](const Stage& s) { return is_dense_layer(s, work_of(s)); }) > 1)
    return std::nullopt;
  sort_cuts(chain);
  const double room = likely(target_.l1_bytes / 2);
  const size_t axes = chain.stages[0].cut.size();
  std::optional<Chain> best;
  Chain banded = chain;
  for (Stage& stage : banded.stages) stage.cut.clear();
  if (!has_weights(chain) && cycles_of(chain) < least_shared_cycles &&
      scratch_per_row(banded) <= room)
    return banded;

  for (size_t i = 0; i < axes; ++i) {
    for (size_t s = 0; s < chain.stages.size(); ++s) {
      banded.stages[s].cut.push_back(chain.stages[s].cut[i]);
      if (!can_cut(banded.stages[s], i + 1 < axes)) return best;
    }
    const double least = least_rows(banded);
    const double most = most_rows(banded);
    if (least > most || !std::ranges::all_of(banded.stages, is_compact)) continue;
    const double row_bytes = scratch_per_row(banded);
    banded.rows = dividing_rows(banded.stages[0].cut.back().extent(), least,
                                std::clamp(room / row_bytes, least, most), most);
    best = banded;
    if (least * row_bytes <= room) break;
  }
  return best;
}

}  // namespace kpack
