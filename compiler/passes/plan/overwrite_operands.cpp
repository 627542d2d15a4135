#include "compiler/passes/plan/overwrite_operands.h"

#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

/// Parameters may not alias, so the kernel reads the operand through its output.
void read_from_output(Kernel& kernel, const Tensor& operand) {
  kernel.body = Rewriter([&](const Expr& x) {
    if (!x.is(Op::load) || tensor_of(x) != operand) return x;
    return cast(operand.dtype(), kernel.outputs[0].stored({position_of(x)}));
  })(kernel.body);
}

}  // namespace

Plan overwrite_operands(Plan plan) {
  // An overwritable operand is made in the same trip of any loop, so the order in the plan tells
  // all.
  std::vector<const Task*> last_readers(plan.buffers.size());
  for (const Phase& phase : plan.phases) {
    for (const Task& task : phase.tasks) {
      for (const size_t buffer : task.reads) last_readers[buffer] = &task;
    }
  }
  for (Phase& phase : plan.phases) {
    for (Task& task : phase.tasks) {
      // The caller's own buffers stay apart.
      const auto spent = std::ranges::find_if(task.overwritable, [&](size_t i) {
        return last_readers[task.reads[i]] == &task &&
               plan.buffers[task.reads[i]].space != schema::Space::input &&
               plan.buffers[task.writes[0]].space != schema::Space::output;
      });
      if (spent == task.overwritable.end()) continue;
      read_from_output(task.kernel, task.kernel.inputs[*spent]);
      plan.buffers[task.writes[0]].whole = plan.whole_of(task.reads[*spent]);
    }
  }
  return plan;
}

}  // namespace kpack
