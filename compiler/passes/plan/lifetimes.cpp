#include "compiler/passes/plan/lifetimes.h"

#include <algorithm>
#include <map>

namespace kpack {
namespace {

/// For each task, the last position at which something may run that is not ordered after it.
std::vector<size_t> horizons(const Phase& phase, size_t stream_count) {
  // clock[s]: how many leading tasks of the phase, of those on stream s, are known to be done.
  using Clock = std::vector<size_t>;
  std::vector<Clock> streams(stream_count, Clock(stream_count));
  std::map<size_t, Clock> events;
  std::vector<Clock> clocks;
  for (size_t i = 0; i < phase.tasks.size(); ++i) {
    const Task& task = phase.tasks[i];
    Clock& clock = streams[task.stream];
    clock[task.stream] = i + 1;
    if (task.kind == schema::StepKind::event_record) events[task.event] = clock;
    if (task.kind == schema::StepKind::event_wait) {
      std::ranges::transform(clock, events.at(task.event), clock.begin(),
                             [](size_t a, size_t b) { return std::max(a, b); });
    }
    clocks.push_back(clock);
  }
  std::vector<size_t> result(phase.tasks.size());
  for (size_t i = 0; i < result.size(); ++i) {
    result[i] = stream_count == 1 ? i : result.size() - 1;
    while (result[i] > i && clocks[result[i]][phase.tasks[i].stream] > i) --result[i];
  }
  return result;
}

/// A buffer that is alive at either end of a loop is alive throughout it. So is every buffer of a
/// phase that repeats by itself, whose tasks leave rows in them for the next trip.
void hold_through_loops(std::vector<Life>& lives, const Plan& plan,
                        const std::vector<size_t>& starts) {
  for (size_t i = 0; i < plan.phases.size(); ++i) {
    const size_t top = plan.phases[i].next;
    if (top > i) continue;
    const size_t begin = starts[top];
    const size_t end = starts[i + 1];
    for (Life& life : lives) {
      const bool is_within_trip = top < i && life.first >= begin && life.last < end;
      if (life.last < begin || life.first >= end || is_within_trip) continue;
      life = {std::min(life.first, begin), std::max(life.last, end - 1), true};
    }
  }
}

}  // namespace

std::vector<Life> find_lifetimes(const Plan& plan) {
  std::vector<Life> lives(plan.buffers.size());
  std::vector<size_t> starts = {0};
  for (const Phase& phase : plan.phases) {
    const std::vector<size_t> until = horizons(phase, plan.stream_count);
    for (size_t i = 0; i < phase.tasks.size(); ++i) {
      for (const auto* buffers : {&phase.tasks[i].reads, &phase.tasks[i].writes}) {
        for (const size_t buffer : *buffers) {
          Life& life = lives[plan.whole_of(buffer)];
          life.first = std::min(life.first, starts.back() + i);
          life.last = std::max(life.last, starts.back() + until[i]);
        }
      }
    }
    starts.push_back(starts.back() + phase.tasks.size());
  }
  // The caller fills the shared inputs before the first task, and reads the outputs after the last.
  for (size_t i = 0; i < plan.shared.size(); ++i) {
    Life& life = lives[plan.whole_of(plan.shared[i])];
    if (i < plan.input_count) {
      life.first = 0;
    } else {
      life.last = starts.back();
    }
  }
  hold_through_loops(lives, plan, starts);
  return lives;
}

}  // namespace kpack
