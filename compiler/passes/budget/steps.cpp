#include "compiler/passes/budget/steps.h"

#include <set>

#include "compiler/passes/plan/plan_arena.h"

namespace kpack {
namespace {

/// The Compute that each kernel of one stage carries out, by the kernel's output.
std::map<Tensor, Tensor> lone_computes(const Schedules& schedules) {
  std::map<Tensor, Tensor> computes;
  for (const ScheduledKernel& kernel : schedules.kernels) {
    if (kernel.chain.stages.size() == 1)
      computes[kernel.outputs[0]] = kernel.chain.stages[0].tensor;
  }
  return computes;
}

Tensor compute_of(const Task& task, const std::map<Tensor, Tensor>& computes) {
  const auto found =
      task.kernel.outputs.empty() ? computes.end() : computes.find(task.kernel.outputs[0]);
  return found != computes.end() ? found->second : Tensor();
}

/// For each task, the one whose step it is part of. A copy is an input of a kernel that is no
/// operand of its Compute.
std::vector<size_t> find_owners(const std::vector<Task>& tasks,
                                const std::map<Tensor, Tensor>& computes) {
  std::vector<size_t> owners(tasks.size());
  std::map<Tensor, size_t> copies;
  for (size_t i = tasks.size(); i-- > 0;) {
    const Tensor made = compute_of(tasks[i], computes);
    owners[i] = made && copies.contains(made) ? copies.at(made) : i;
    if (!made) continue;
    const std::vector<Tensor>& operands = compute_of(tasks[owners[i]], computes)->operands;
    for (const Tensor& input : tasks[i].kernel.inputs) {
      if (std::ranges::count(operands, input) == 0) copies[input] = owners[i];
    }
  }
  return owners;
}

/// Such a task must stay after all that read the old value, though it reads nothing of theirs.
bool writes_state(const Task& task, const Plan& plan) {
  return std::ranges::any_of(task.writes, [&](size_t buffer) {
    return plan.buffers[plan.whole_of(buffer)].space == schema::Space::state;
  });
}

bool can_be_banded(const Tensor& result, const std::map<Tensor, size_t>& operands) {
  return result && result->dims.empty() && result.size().constant() > 1 &&
         std::ranges::all_of(result->operands, [&](const Tensor& operand) {
           return operand->is_constant || operands.contains(operand);
         });
}

}  // namespace

Steps::Steps(Plan plan, const Schedules& schedules)
    : plan_(std::move(plan)), writers_(plan_.buffers.size()) {
  for (size_t i = 0; const Buffer& buffer : plan_.buffers) {
    const bool has_room = buffer.space == schema::Space::arena && !buffer.whole;
    bytes_.push_back(has_room ? room_for(buffer).range().high : 0);
    if (buffer.whole) ++writers_[plan_.whole_of(i)];
    ++i;
  }
  const std::map<Tensor, Tensor> computes = lone_computes(schedules);
  for (size_t phase = 0, position = 0; phase < plan_.phases.size(); ++phase) {
    add_steps(phase, position, computes);
    position += plan_.phases[phase].tasks.size();
  }
  lives_ = find_lifetimes(plan_);
  for (Step& step : steps_) measure(step);
}

void Steps::add_steps(size_t phase, size_t position, const std::map<Tensor, Tensor>& computes) {
  std::vector<Task>& tasks = plan_.phases[phase].tasks;
  std::vector<std::vector<Task>> owned(tasks.size());
  for (size_t i = 0; const size_t owner : find_owners(tasks, computes))
    owned[owner].push_back(std::move(tasks[i++]));
  tasks.clear();

  for (std::vector<Task>& own : owned) {
    if (own.empty()) continue;
    Step& step = steps_.emplace_back();
    step.phase = phase;
    step.begin = tasks.size();
    step.end = step.begin + own.size();
    step.first = position + step.begin;
    step.last = position + step.end - 1;
    std::set<size_t> reads;
    bool can_fail = false;
    for (const Task& task : own) {
      for (const size_t buffer : task.reads) reads.insert(plan_.whole_of(buffer));
      for (size_t i = 0; i < task.kernel.inputs.size(); ++i)
        step.operands[task.kernel.inputs[i]] = task.reads[i];
      for (const size_t buffer : task.writes) ++writers_[plan_.whole_of(buffer)];
      can_fail = can_fail || !task.kernel.failures.empty();
    }
    for (const Task& copy : std::span(own).first(own.size() - 1)) {
      reads.erase(copy.writes[0]);
      step.operands.erase(compute_of(copy, computes));
      step.copy_bytes += bytes(copy.writes[0]);
    }
    step.reads.assign(reads.begin(), reads.end());
    for (const size_t buffer : own.back().writes) step.writes.push_back(plan_.whole_of(buffer));
    // Rows that nothing reads are never made, and so could not fail.
    const Tensor result = compute_of(own.back(), computes);
    if (!can_fail && !writes_state(own.back(), plan_) && can_be_banded(result, step.operands)) {
      step.result = result;
      step.operations = estimate(own.back().kernel.operations);
    }
    std::ranges::move(own, std::back_inserter(tasks));
  }
}

void Steps::measure(Step& step) const {
  for (size_t i = 0; i < lives_.size(); ++i) {
    if (life(i).first <= step.last && life(i).last >= step.first) step.alive_bytes += bytes(i);
  }
  const Task& task = plan_.phases[step.phase].tasks[step.end - 1];
  for (const size_t i : task.overwritable) {
    const size_t operand = plan_.whole_of(task.reads[i]);
    if (life(operand).last == step.last && bytes(operand) > 0)
      step.replaced_bytes = bytes(step.writes[0]);
  }
  step.can_move = task.kind == schema::StepKind::launch && !task.foreign.kernel &&
                  !writes_state(task, plan_) &&
                  std::ranges::all_of(step.writes, [&](size_t i) { return writers_[i] == 1; });
}

Plan Steps::in_order(const std::vector<size_t>& order) const {
  Plan plan = plan_;
  for (Phase& phase : plan.phases) phase.tasks.clear();
  for (const size_t i : order) {
    const Step& step = steps_[i];
    for (size_t task = step.begin; task < step.end; ++task)
      plan.phases[step.phase].tasks.push_back(plan_.phases[step.phase].tasks[task]);
  }
  return plan;
}

}  // namespace kpack
