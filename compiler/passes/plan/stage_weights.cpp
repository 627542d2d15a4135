#include "compiler/passes/plan/stage_weights.h"

#include "compiler/passes/analysis/accesses.h"
#include "compiler/passes/analysis/cost_model.h"
#include "compiler/passes/analysis/traffic.h"
#include "compiler/passes/plan/assign_regions.h"

namespace kpack {
namespace {

/// Makes a constant of a task its last input, and puts the copy before it. False if there is no
/// room.
bool try_staging(Plan& plan, std::vector<Task>& tasks, size_t at, const Tensor& weights) {
  const size_t source = plan.buffers.size();
  const size_t copy = source + 1;
  Buffer buffer;
  buffer.dtype = weights.dtype();
  buffer.shape = weights.shape();
  buffer.origin = tasks[at].origin.noting("weights");
  plan.buffers.insert(plan.buffers.end(), 2, buffer);
  plan.buffers[source].space = schema::Space::constants;
  plan.buffers[source].values = weights;

  Task copying{schema::StepKind::memcpy, {source}, {copy}, {}, buffer.origin};
  copying.stream = tasks[at].stream;
  Task& launch = *std::next(tasks.insert(tasks.begin() + at, std::move(copying)));
  launch.reads.push_back(copy);
  for (size_t region = 0; region < std::max<size_t>(plan.regions.size() - 1, 1); ++region) {
    plan.buffers[copy].index = region;
    if (!has_room(plan, region)) continue;
    std::erase(launch.kernel.constants, weights);
    launch.kernel.inputs.push_back(weights);
    return true;
  }
  launch.reads.pop_back();
  tasks.erase(tasks.begin() + at);
  plan.buffers.resize(source);
  return false;
}

}  // namespace

Plan stage_weights(Plan plan, const Target& target) {
  for (Phase& phase : plan.phases) {
    for (size_t i = 0; i < phase.tasks.size(); ++i) {
      const std::vector<Tensor> constants = phase.tasks[i].kernel.constants;
      auto traffic = traffic_of(phase.tasks[i].kernel, target.flash.data_cache_bytes);
      for (const Tensor& weights : constants) {
        if (pays_to_copy(bytes_of(weights), traffic[weights].missed, target) &&
            try_staging(plan, phase.tasks, i, weights))
          ++i;
      }
    }
  }
  return plan;
}

}  // namespace kpack
