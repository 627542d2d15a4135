// The cheapest grouping within some bytes, then the cheapest that needs fewer than that one, and so
// on, make a ladder. Its rungs count only the bytes that are alive, so each is tried on the real
// planner of the arena, and the search steps down until one fits.
#include "compiler/passes/budget/meet_budget.h"

#include <list>
#include <ranges>
#include <set>

#include "compiler/passes/budget/choose_groups.h"
#include "compiler/passes/budget/lift_buffer.h"
#include "compiler/passes/budget/reorder_steps.h"
#include "compiler/passes/budget/roll_group.h"
#include "compiler/passes/plan/assign_regions.h"
#include "compiler/passes/plan/assign_streams.h"
#include "compiler/passes/plan/overwrite_operands.h"
#include "compiler/passes/plan/plan_arena.h"

namespace kpack {
namespace {

/// With inputs and outputs in the arena, a budget is often all the RAM that there is. So a plan
/// that leaves this much of it for the context is preferred.
constexpr int64_t context_room = 512;
/// Each rung that is tried is below the last by at least this share of what that one was over.
constexpr double least_descent = 0.25;

Plan without_code(Plan plan) {
  for (Phase& phase : plan.phases) {
    for (Task& task : phase.tasks) task.kernel.body.clear();
  }
  return plan;
}

class Ladder;

struct Rung {
  const Ladder* ladder;
  Grouping grouping;
  std::set<size_t> lifted;  ///< Buffers.
  int64_t arena_bytes = 0;
};

/// For one order of the steps.
class Ladder {
 public:
  Ladder(Plan plan, const Schedules& schedules, const Budget& budget)
      : steps_(std::move(plan), schedules), budget_(budget) {}

  const Steps& steps() const { return steps_; }

  std::optional<Rung> cheapest_within(int64_t bytes) const {
    for (auto rung = rung_at(bytes); rung; rung = rung_below(*rung, bytes)) {
      if (rung->arena_bytes <= bytes) return with_fewest_lifts(*rung, bytes);
    }
    return std::nullopt;
  }

  /// The lowest rung is not always the smallest, since its buffers may fit together badly.
  Rung smallest() const {
    const int64_t least = chooser_.least_bytes();
    Rung best = rung_at(least).value();
    for (auto rung = rung_at(best.arena_bytes - 1); rung && best.arena_bytes > least;
         rung = rung_below(*rung, best.arena_bytes)) {
      if (rung->arena_bytes < best.arena_bytes) best = *rung;
    }
    return with_fewest_lifts(best, best.arena_bytes);
  }

  Plan plan_for(const Rung& rung, const Target* target) const {
    Plan plan = target != nullptr ? steps_.plan() : skeleton_;
    const Var trip(Atom::Kind::late, "trip", 0, INT32_MAX);
    const std::vector<Group>& loops = rung.grouping.loops;
    for (size_t i = loops.size(); i-- > 0;)
      roll_group(plan, chooser_.timetable_of(loops[i]), trip, target);
    for (const size_t buffer : rung.lifted) lift_buffer(plan, buffer, target);
    return plan;
  }

 private:
  Rung measured(Rung rung) const {
    rung.arena_bytes = budget_.spent_by(plan_for(rung, nullptr));
    return rung;
  }

  /// With a lift of each buffer that overlaps another, if that helps.
  std::optional<Rung> rung_at(int64_t bytes) const {
    const std::optional<Grouping> grouping = chooser_.cheapest_within(bytes);
    if (!grouping) return std::nullopt;
    const Rung plain = measured({this, *grouping, {}});
    if (plain.arena_bytes <= grouping->peak_bytes) return plain;
    Rung lifting = plain;
    for (const Overlap& overlap : plan_for(plain, nullptr).overlaps)
      lifting.lifted.insert({overlap.lower, overlap.upper});
    // The caller finds its inputs and outputs in their first places.
    for (const size_t buffer : skeleton_.shared) lifting.lifted.erase(buffer);
    lifting = measured(lifting);
    return lifting.arena_bytes < plain.arena_bytes ? lifting : plain;
  }

  Rung with_fewest_lifts(Rung rung, int64_t bytes) const {
    for (const size_t buffer : std::set(rung.lifted)) {
      Rung fewer = rung;
      fewer.lifted.erase(buffer);
      fewer = measured(fewer);
      if (fewer.arena_bytes <= bytes) rung = fewer;
    }
    return rung;
  }

  std::optional<Rung> rung_below(const Rung& rung, int64_t aim) const {
    const int64_t least = chooser_.least_bytes();
    const int64_t peak = rung.grouping.peak_bytes;
    const auto descent = static_cast<int64_t>(least_descent * (rung.arena_bytes - aim));
    return peak > least ? rung_at(std::max(peak - std::max<int64_t>(descent, 1), least))
                        : std::nullopt;
  }

  Steps steps_;
  const Budget& budget_;
  GroupChooser chooser_{steps_};
  Plan skeleton_ = without_code(steps_.plan());
};

Rung choose_rung(const std::list<Ladder>& ladders, int64_t bytes, int64_t spare) {
  std::vector<Rung> rungs;
  for (const int64_t aim : {bytes - spare, bytes}) {
    for (const Ladder& ladder : ladders) {
      if (auto rung = ladder.cheapest_within(aim)) rungs.push_back(*std::move(rung));
    }
    if (!rungs.empty())
      return std::ranges::min(rungs, {}, [](const Rung& rung) { return rung.grouping.cost; });
  }
  for (const Ladder& ladder : ladders) rungs.push_back(ladder.smallest());
  return std::ranges::min(rungs, {}, &Rung::arena_bytes);
}

Plan within_bytes(const Plan& plan, const Budget& budget, const Schedules& schedules,
                  const Target& target) {
  const int64_t at_first = budget.spent_by(plan);
  if (at_first <= budget.bytes || at_first == Interval::infinity) return plan;

  std::list<Ladder> ladders;
  const Steps& steps = ladders.emplace_back(plan, schedules, budget).steps();
  if (const std::vector<size_t> order = reorder_steps(steps); !std::ranges::is_sorted(order))
    ladders.emplace_back(steps.in_order(order), schedules, budget);
  const Rung rung = choose_rung(ladders, budget.bytes, plan.shared.empty() ? 0 : context_room);
  return rung.arena_bytes < at_first ? rung.ladder->plan_for(rung, &target) : plan;
}

}  // namespace

int64_t Budget::spent_by(Plan plan) const {
  return arena_bytes_of(assign_streams(overwrite_operands(without_code(std::move(plan))), streams));
}

bool Budget::is_met_by(const Plan& plan) const {
  if (regions.empty()) return spent_by(plan) <= bytes;
  const Plan split = assign_regions(assign_streams(overwrite_operands(plan), streams), regions);
  return std::ranges::all_of(std::views::iota(size_t{0}, regions.size()),
                             [&](size_t region) { return has_room(split, region); });
}

Plan meet_budget(Plan plan, const Budget& budget, const Schedules& schedules,
                 const Target& target) {
  plan.counts_bytes = true;
  if (plan.epoch_count > 1 || target.accelerator) return plan;
  if (budget.regions.empty()) return within_bytes(plan, budget, schedules, target);
  // No tensor straddles two regions, so a plan may have to stay well below their sum.
  const int64_t largest = std::ranges::max(budget.regions, {}, &Region::bytes).bytes;
  const std::set<int64_t, std::greater<>> aims = {budget.bytes, (budget.bytes + largest) / 2,
                                                  largest, 0};
  Plan smaller;
  for (const int64_t aim : aims) {
    smaller = within_bytes(plan, {aim, budget.streams}, schedules, target);
    if (budget.is_met_by(smaller)) break;
  }
  return smaller;
}

}  // namespace kpack
