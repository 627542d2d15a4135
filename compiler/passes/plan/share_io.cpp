#include "compiler/passes/plan/share_io.h"

#include "packer/support/error.h"

namespace kpack {
namespace {

void check_sharing(const Plan& plan, const Target& target) {
  if (target.accelerator)
    throw Error("--share-io is for CPU targets, not {}\n  compile for that without it",
                target.name);
  if (plan.growing_dims.empty()) return;
  // An arena that grows may move, and the caller's pointers into it would not follow.
  std::string flags;
  for (const Var& dim : plan.growing_dims) {
    const std::string flag = fmt::format(" --dim {}=0..N", shell_word(dim->name));
    if (flags.find(flag) == std::string::npos) flags += flag;
  }
  throw Error(
      "values decide the size of a tensor, and --share-io needs a bound on it\n  give one with{}",
      flags);
}

}  // namespace

Plan share_io(Plan plan, const Target& target) {
  check_sharing(plan, target);
  plan.counts_bytes = true;
  const size_t edges = plan.input_count + plan.output_count;
  for (size_t i = 0; i < edges; ++i) {
    Buffer place = plan.buffers[i];
    place.space = schema::Space::arena;
    place.index = 0;
    plan.shared.push_back(plan.buffers.size());
    plan.buffers.push_back(std::move(place));
  }

  const auto redirect = [&](size_t& buffer) {
    if (buffer < edges) buffer = plan.shared[buffer];
  };
  for (Buffer& buffer : plan.buffers) {
    if (buffer.whole) redirect(*buffer.whole);
  }
  for (Phase& phase : plan.phases) {
    for (Task& task : phase.tasks) {
      std::ranges::for_each(task.reads, redirect);
      std::ranges::for_each(task.writes, redirect);
    }
  }

  // The first phase and the last each run exactly once.
  const auto copy = [](size_t to, size_t from) {
    return Task{schema::StepKind::memcpy, {from}, {to}, {}, {}};
  };
  std::vector<Task>& first = plan.phases.front().tasks;
  for (size_t i = plan.input_count; i-- > 0;) first.insert(first.begin(), copy(plan.shared[i], i));
  for (size_t i = plan.input_count; i < edges; ++i)
    plan.phases.back().tasks.push_back(copy(i, plan.shared[i]));
  return plan;
}

}  // namespace kpack
