// A beam search. Each round extends each of the best few starts of an order by every step that is
// ready. Two starts that have done the same steps have the same future, so only the better stays.
#include "compiler/passes/budget/reorder_steps.h"

#include <numeric>

namespace kpack {
namespace {

constexpr size_t widest_beam = 64;
/// A search takes the beam's width times the square of the steps, so long ones have narrow beams.
constexpr size_t most_work = 20'000'000;

/// Orders steps [begin, end), all of which can move.
class Reorderer {
 public:
  Reorderer(const Steps& steps, size_t begin, size_t end)
      : steps_(steps), run_(std::span(steps.all()).subspan(begin, end - begin)) {
    std::map<size_t, size_t> writers;
    for (size_t i = 0; i < run_.size(); ++i) {
      std::vector<size_t>& needs = needs_.emplace_back();
      for (const size_t buffer : run_[i].reads) {
        readers_[buffer].push_back(i);
        if (writers.contains(buffer)) needs.push_back(writers[buffer]);
      }
      for (const size_t buffer : run_[i].writes) writers[buffer] = i;
    }
  }

  std::vector<size_t> best_order() const {
    const size_t width = std::clamp<size_t>(most_work / run_.size() / run_.size(), 1, widest_beam);
    std::vector<Start> beam = {{{}, std::vector<bool>(run_.size())}};
    for (size_t round = 0; round < run_.size(); ++round) {
      // All orders pass through here, so an earlier peak must not hide the differences to come.
      if (beam.size() == 1) beam[0].peak = beam[0].alive;
      std::vector<Start> next;
      for (const Move& move : moves_from(beam)) {
        Start start{beam[move.start].order, beam[move.start].done, move.peak, move.alive};
        start.order.push_back(move.step);
        start.done[move.step] = true;
        if (std::ranges::count(next, start.done, &Start::done) == 0)
          next.push_back(std::move(start));
        if (next.size() == width) break;
      }
      beam = std::move(next);
    }
    return beam[0].order;
  }

 private:
  struct Start {
    std::vector<size_t> order;
    std::vector<bool> done;
    int64_t peak = 0;  ///< Both count from what was alive at the outset.
    int64_t alive = 0;
  };
  struct Move {
    int64_t peak;
    int64_t alive;
    size_t start;
    size_t step;
  };

  /// The best first.
  std::vector<Move> moves_from(const std::vector<Start>& beam) const {
    std::vector<Move> moves;
    for (size_t i = 0; i < beam.size(); ++i) {
      const auto is_done = [&](size_t step) { return beam[i].done[step]; };
      for (size_t step = 0; step < run_.size(); ++step) {
        if (is_done(step) || !std::ranges::all_of(needs_[step], is_done)) continue;
        int64_t during = beam[i].alive;
        for (const size_t buffer : run_[step].writes) during += steps_.bytes(buffer);
        moves.push_back({std::max(beam[i].peak, during + run_[step].copy_bytes),
                         during - freed_by(step, beam[i].done), i, step});
      }
    }
    std::ranges::stable_sort(moves, {}, [](const Move& m) { return std::pair(m.peak, m.alive); });
    return moves;
  }

  int64_t freed_by(size_t step, const std::vector<bool>& done) const {
    int64_t bytes = 0;
    for (const size_t buffer : run_[step].reads) {
      if (steps_.life(buffer).last <= run_.back().last && !steps_.life(buffer).outlasts_trip &&
          std::ranges::all_of(readers_.at(buffer), [&](size_t i) { return i == step || done[i]; }))
        bytes += steps_.bytes(buffer);
    }
    return bytes;
  }

  const Steps& steps_;
  std::span<const Step> run_;
  std::vector<std::vector<size_t>> needs_;
  std::map<size_t, std::vector<size_t>> readers_;
};

}  // namespace

std::vector<size_t> reorder_steps(const Steps& steps) {
  const std::vector<Step>& all = steps.all();
  std::vector<size_t> order(all.size());
  std::iota(order.begin(), order.end(), 0);
  for (size_t begin = 0; begin < all.size();) {
    size_t end = begin;
    while (end < all.size() && all[end].can_move && all[end].phase == all[begin].phase) ++end;
    if (end > begin) {
      for (size_t i = begin; const size_t step : Reorderer(steps, begin, end).best_order())
        order[i++] = begin + step;
    }
    begin = std::max(end, begin + 1);
  }
  return order;
}

}  // namespace kpack
