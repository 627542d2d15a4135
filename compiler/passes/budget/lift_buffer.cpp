#include "compiler/passes/budget/lift_buffer.h"

#include "compiler/passes/budget/pieces.h"

namespace kpack {
namespace {

/// It goes backwards, so that it overwrites only what it has read.
Kernel write_lift(int64_t bytes, const Target& target) {
  Kernel kernel;
  kernel.inputs = {words_for(bytes)};
  kernel.outputs = {words_for(bytes)};
  kernel.has_overlaps = true;
  const int64_t pieces = ceil_ratio(bytes, piece_bytes);
  kernel.body = loop(0, pieces, [&](const Dim& i) {
    return move_piece(kernel.outputs[0], pieces - 1 - i, kernel.inputs[0], pieces - 1 - i, target);
  });
  return kernel;
}

}  // namespace

void lift_buffer(Plan& plan, size_t buffer, const Target* target) {
  const size_t low = plan.buffers.size();
  plan.buffers.push_back(Buffer(plan.buffers[buffer]));
  for (Overlap& overlap : plan.overlaps) {
    if (overlap.lower == buffer) overlap.lower = low;
  }
  plan.overlaps.push_back({low, buffer, 0});

  Task lift{schema::StepKind::launch, {low}, {buffer}, {}, {}};
  lift.origin = plan.buffers[buffer].origin.noting("moved");
  if (target != nullptr) lift.kernel = write_lift(plan.buffers[buffer].bytes().constant(), *target);

  const auto writes = [&](const Task& task) { return std::ranges::count(task.writes, buffer) > 0; };
  for (size_t i = 0; i < plan.phases.size(); ++i) {
    std::vector<Task>& tasks = plan.phases[i].tasks;
    const auto writer = std::ranges::find_if(tasks, writes);
    if (writer == tasks.end()) continue;
    std::ranges::replace(writer->writes, buffer, low);
    if (plan.phases[i].next != i) {
      tasks.insert(writer + 1, std::move(lift));
      return;
    }
    // A phase that repeats by itself has made it only after its last trip.
    for (Task& task : tasks) std::ranges::replace(task.reads, buffer, low);
    std::vector<Task>& after = plan.phases[plan.phases[i].otherwise].tasks;
    after.insert(after.begin(), std::move(lift));
    return;
  }
}

}  // namespace kpack
