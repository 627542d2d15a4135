#include "compiler/passes/plan/overwrite_operands.h"

#include "compiler/ir/rewrite.h"

namespace kpack {

void read_from_output(Kernel& kernel, const Tensor& operand) {
  kernel.body = Rewriter([&](const Expr& x) {
    if (!x.is(Op::load) || tensor_of(x) != operand) return x;
    return cast(operand.dtype(), kernel.outputs[0].stored({position_of(x)}));
  })(kernel.body);
}

Plan overwrite_operands(Plan plan) {
  // An overwritable operand is made in the same trip of any loop, so the order in the plan tells
  // all.
  std::vector<const Task*> last_readers(plan.buffers.size());
  for (const Phase& phase : plan.phases) {
    for (const Task& task : phase.tasks) {
      for (const size_t buffer : task.reads) last_readers[buffer] = &task;
    }
  }
  // The caller's own buffers stay apart.
  const auto is_callers = [&](size_t buffer) {
    const schema::Space space = plan.buffers[buffer].space;
    return space < schema::Space::arena || space == schema::Space::state;
  };
  for (Phase& phase : plan.phases) {
    for (Task& task : phase.tasks) {
      const auto spent = std::ranges::find_if(task.overwritable, [&](size_t i) {
        return last_readers[task.reads[i]] == &task && !is_callers(task.reads[i]) &&
               !is_callers(task.writes[0]);
      });
      if (spent == task.overwritable.end()) continue;
      read_from_output(task.kernel, task.kernel.inputs[*spent]);
      plan.buffers[task.writes[0]].whole = plan.whole_of(task.reads[*spent]);
    }
  }
  return plan;
}

}  // namespace kpack
