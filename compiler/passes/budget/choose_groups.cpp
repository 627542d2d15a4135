#include "compiler/passes/budget/choose_groups.h"

namespace kpack {
namespace {

/// A kernel's tables have an item for each trip, and a finer band saves under 1% of a tensor.
constexpr int64_t most_bands = 256;
/// A longer loop's line buffers outweigh a whole tensor at one of its narrow places.
constexpr size_t most_stages = 24;

// In instructions.
constexpr int64_t launch_cost = 400;  ///< The runtime's, and the kernel's own to find its band.
constexpr int64_t shift_cost = 12;    ///< To move `piece_bytes`.
/// Without the copy that its schedule asked for, a step takes about this share of its work again.
constexpr double uncopied_cost = 0.5;

/// A product sets up its weights and scales again for each band, which costs about as much as one
/// more pixel.
int64_t cost_of(const Step& stage, const Bands& bands) {
  const auto work = static_cast<double>(stage.operations);
  double cost = stage.copy_bytes > 0 ? uncopied_cost * work : 0;
  if (stage.result.as<Compute>()->body->has_reduce) {
    const double pixels = likely(stage.result.size() / stage.result.dim(-1));
    cost += work * std::min(static_cast<double>(bands.count() - 1) / pixels, 1.0);
  }
  return static_cast<int64_t>(cost);
}

int64_t cost_of(const Timetable& table) {
  int64_t cost = 0;
  int64_t shifted = 0;
  for (size_t i = 0; i < table.stages.size(); ++i) {
    cost += cost_of(table.stages[i], *table.bands[i]);
    if (!table.lines[i]) continue;
    for (const int64_t bytes : table.lines[i]->kept) shifted += bytes;
  }
  const int64_t launches = table.trips() * (table.stages.size() + (shifted > 0 ? 1 : 0));
  return cost + launches * launch_cost + shifted / piece_bytes * shift_cost;
}

}  // namespace

GroupChooser::GroupChooser(const Steps& steps) : steps_(steps) {
  for (const Step& step : steps.all()) {
    std::map<int64_t, Bands>& bands = bands_.emplace_back();
    for (int64_t wanted = 1; step.result && wanted <= most_bands; wanted *= 2) {
      const Bands& cut = bands.try_emplace(wanted, step, wanted).first->second;
      if (cut.rows == 1 && cut.count() < wanted) break;
    }
  }
  for (size_t i = 0; i < steps.all().size(); ++i) {
    const Step& step = steps.all()[i];
    groups_.push_back({i, 1, 0, step.alive_bytes - step.replaced_bytes, 0});
    add_loops_from(i);
  }
}

void GroupChooser::add_loops_from(size_t first) {
  const std::vector<Step>& all = steps_.all();
  int64_t finest = 1;
  for (size_t last = first; last < std::min(all.size(), first + most_stages); ++last) {
    if (!all[last].result || all[last].phase != all[first].phase) break;
    finest = std::max(finest, bands_[last].rbegin()->first);
    // One band is no loop at all, and only drops a step's copies.
    int64_t least = INT64_MAX;
    for (int64_t bands = last == first ? 1 : 2; bands <= finest; bands *= 2) {
      Group group{first, last - first + 1, bands};
      const Timetable table = timetable_of(group);
      if (table.peak_bytes >= least) continue;
      least = group.peak_bytes = table.peak_bytes;
      group.cost = cost_of(table);
      groups_.push_back(group);
    }
  }
}

Timetable GroupChooser::timetable_of(const Group& group) const {
  std::vector<const Bands*> bands;
  for (const auto& choices : std::span(bands_).subspan(group.first, group.count))
    bands.push_back(&std::prev(choices.upper_bound(group.bands))->second);
  return {steps_, group.first, std::move(bands)};
}

std::optional<Grouping> GroupChooser::cheapest_within(int64_t bytes) const {
  // For each number of steps from the start, the least that they cost and the group that ends them.
  std::vector<std::pair<int64_t, const Group*>> best(steps_.all().size() + 1, {INT64_MAX, nullptr});
  best[0].first = 0;
  for (const Group& group : groups_) {
    const int64_t before = best[group.first].first;
    auto& after = best[group.first + group.count];
    if (group.peak_bytes <= bytes && before != INT64_MAX && before + group.cost < after.first)
      after = {before + group.cost, &group};
  }
  if (best.back().first == INT64_MAX) return std::nullopt;
  Grouping grouping{{}, 0, best.back().first};
  for (size_t end = best.size() - 1; end > 0; end = best[end].second->first) {
    const Group& group = *best[end].second;
    grouping.peak_bytes = std::max(grouping.peak_bytes, group.peak_bytes);
    if (group.bands > 0) grouping.loops.insert(grouping.loops.begin(), group);
  }
  return grouping;
}

int64_t GroupChooser::least_bytes() const {
  std::vector<int64_t> least(steps_.all().size() + 1, INT64_MAX);
  least[0] = 0;
  for (const Group& group : groups_) {
    int64_t& after = least[group.first + group.count];
    after = std::min(after, std::max(least[group.first], group.peak_bytes));
  }
  return least.back();
}

}  // namespace kpack
