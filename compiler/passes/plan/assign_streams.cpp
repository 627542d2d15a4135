#include "compiler/passes/plan/assign_streams.h"

#include <algorithm>
#include <map>
#include <set>

namespace kpack {
namespace {

using schema::StepKind;

/// For each task, the earlier ones that it must follow, latest first.
std::vector<std::set<size_t, std::greater<>>> find_dependencies(const Plan& plan,
                                                                const std::vector<Task>& tasks) {
  std::vector<std::set<size_t, std::greater<>>> needs(tasks.size());
  std::map<size_t, size_t> writer;
  std::map<size_t, std::vector<size_t>> readers;
  for (size_t i = 0; i < tasks.size(); ++i) {
    for (const auto* buffers : {&tasks[i].reads, &tasks[i].writes}) {
      for (const size_t part : *buffers) {
        const size_t buffer = plan.whole_of(part);
        if (writer.contains(buffer)) needs[i].insert(writer[buffer]);
        if (buffers == &tasks[i].reads) {
          readers[buffer].push_back(i);
          continue;
        }
        needs[i].insert(readers[buffer].begin(), readers[buffer].end());
        readers.erase(buffer);
        writer[buffer] = i;
      }
    }
    needs[i].erase(i);
  }
  return needs;
}

/// Each task goes where it could start soonest. Among equals it follows what it depends on.
void choose_streams(std::vector<Task>& tasks,
                    const std::vector<std::set<size_t, std::greater<>>>& needs, size_t count,
                    size_t total) {
  std::vector<int64_t> free_at(total);
  std::vector<int64_t> done_at(tasks.size());
  for (size_t i = 0; i < tasks.size(); ++i) {
    int64_t ready = 0;
    size_t best = 0;
    for (const size_t need : needs[i]) {
      if (done_at[need] <= ready) continue;
      ready = done_at[need];
      best = tasks[need].stream < count ? tasks[need].stream : 0;
    }
    for (size_t stream = 0; stream < count; ++stream) {
      if (std::max(free_at[stream], ready) < std::max(free_at[best], ready)) best = stream;
    }
    // A kernel stays with the memsets that clean up for it.
    if (i > 0 && tasks[i - 1].kind == StepKind::memset) best = tasks[i - 1].stream;
    best = tasks[i].stream = tasks[i].pin.value_or(best);
    constexpr int64_t longest = int64_t{1} << 40;  // So that sums cannot overflow.
    free_at[best] = done_at[i] =
        std::max(free_at[best], ready) +
        std::clamp<int64_t>(estimate(tasks[i].kernel.operations), 1, longest);
  }
}

/// Gives the number of events.
size_t add_events(std::vector<Task>& tasks,
                  const std::vector<std::set<size_t, std::greater<>>>& needs, size_t total) {
  // clock[s] is one past the latest task of stream s that is known to be done.
  using Clock = std::vector<size_t>;
  std::vector<Clock> streams(total, Clock(total));
  std::vector<Clock> after;
  std::vector<std::vector<size_t>> waits(tasks.size());
  std::map<size_t, size_t> events;  // By the task that they follow.
  for (size_t i = 0; i < tasks.size(); ++i) {
    Clock& clock = streams[tasks[i].stream];
    for (const size_t need : needs[i]) {
      if (clock[tasks[need].stream] > need) continue;
      waits[i].push_back(events.try_emplace(need, events.size()).first->second);
      std::ranges::transform(clock, after[need], clock.begin(),
                             [](size_t a, size_t b) { return std::max(a, b); });
    }
    clock[tasks[i].stream] = i + 1;
    after.push_back(clock);
  }

  std::vector<Task> ordered;
  for (size_t i = 0; i < tasks.size(); ++i) {
    const auto add = [&, stream = tasks[i].stream](StepKind kind, size_t event) {
      Task& task = ordered.emplace_back();
      task.kind = kind;
      task.stream = stream;
      task.event = event;
    };
    for (const size_t event : waits[i]) add(StepKind::event_wait, event);
    ordered.push_back(std::move(tasks[i]));
    if (events.contains(i)) add(StepKind::event_record, events[i]);
  }
  tasks = std::move(ordered);
  return events.size();
}

}  // namespace

Plan assign_streams(Plan plan, size_t count) {
  plan.stream_count = count;
  for (const Phase& phase : plan.phases) {
    for (const Task& task : phase.tasks)
      plan.stream_count = std::max(plan.stream_count, task.pin.value_or(0) + 1);
  }
  if (plan.stream_count == 1) return plan;
  for (Phase& phase : plan.phases) {
    const auto needs = find_dependencies(plan, phase.tasks);
    choose_streams(phase.tasks, needs, count, plan.stream_count);
    plan.event_count =
        std::max(plan.event_count, add_events(phase.tasks, needs, plan.stream_count));
  }
  return plan;
}

}  // namespace kpack
