#include "runtime/core/index.h"

#include "kpack/tasks.h"

namespace kpack::core {
namespace {

class Checker {
 public:
  explicit Checker(const Table& variant) : variant_(variant) {}

  bool tensors() const {
    const auto dims = variant_.vector<Size>(VariantField::dims);
    for (const Size& dim : dims) {
      if (!valid(dim)) return false;
    }
    const uint32_t inputs = variant_.count(VariantField::input_names);
    const uint32_t outputs = variant_.count(VariantField::output_names);
    for (const Tensor& tensor : tensors_) {
      if (!valid(tensor.offset) || !valid(tensor.bytes) || tensor.space > Tensor::host_arena ||
          tensor.rank > KPACK_MAX_RANK || !dims.holds(tensor.first_dim, tensor.rank) ||
          (tensor.space == Tensor::input && tensor.index >= inputs) ||
          (tensor.space == Tensor::output && tensor.index >= outputs)) {
        return false;
      }
    }
    return tensors_.holds(inputs, outputs) &&
           valid(variant_.get<Size>(VariantField::arena_bytes)) &&
           valid(variant_.get<Size>(VariantField::host_arena_bytes));
  }

  bool instructions() const {
    for (const Instruction& step : instructions_) {
      if (step.opcode > Instruction::check || step.target >= slots_) return false;
      if (step.opcode == Instruction::constant) continue;
      uint32_t left = step.left;
      uint32_t right = step.right;
      if (step.opcode == Instruction::check) {
        const Table guard = variant_.table(VariantField::guards, step.left);
        left = guard.get<uint32_t>(GuardField::first);
        right = guard.get<uint32_t>(GuardField::second);
      }
      if (left >= slots_ || right >= slots_) return false;
    }
    // No compiler makes more slots than this, and it keeps the context's size from overflowing.
    return slots_ <= instructions_.size + tensors_.size + variant_.count(VariantField::symbols) &&
           variant_.count(VariantField::symbols) <= slots_ &&
           variant_.get<uint32_t>(VariantField::resize_count) <= instructions_.size;
  }

  bool kernels(uint64_t code_size, Span<Segment> segments) const {
    for (uint32_t i = 0; i < kernels_; ++i) {
      const Table kernel = variant_.table(VariantField::kernels, i);
      const auto arguments = kernel.vector<uint32_t>(KernelField::arguments);
      for (const uint32_t tensor : arguments) {
        if (tensor >= tensors_.size) return false;
      }
      for (const Clean& clean : kernel.vector<Clean>(KernelField::cleans)) {
        if (clean.argument >= arguments.size) return false;
      }
      const auto kind = kernel.get<uint8_t>(KernelField::kind);
      if (kind > KPACK_KERNEL_EXTERNAL) return false;
      if (kind == KPACK_KERNEL_CPU && kernel.get<uint32_t>(KernelField::code_offset) >= code_size)
        return false;
      if (kernel.table(KernelField::tbe).get<uint32_t>(TbeField::segment) >= segments.size ||
          !arguments.holds(kernel.get<uint32_t>(KernelField::input_count),
                           kernel.get<uint32_t>(KernelField::output_count)) ||
          !valid(kernel.get<Size>(KernelField::block_dim)) ||
          !valid(kernel.get<Size>(KernelField::operations))) {
        return false;
      }
    }
    return true;
  }

  bool plan() const {
    const auto steps = variant_.vector<Step>(VariantField::steps);
    const auto streams = variant_.get<uint32_t>(VariantField::stream_count);
    const auto events = variant_.get<uint32_t>(VariantField::event_count);
    for (const Step& step : steps) {
      uint32_t limit = tensors_.size;
      if (step.kind == KPACK_TASK_LAUNCH) limit = kernels_;
      if (step.kind == KPACK_TASK_EVENT_RECORD || step.kind == KPACK_TASK_EVENT_WAIT)
        limit = events;
      if (step.kind <= KPACK_TASK_EVENT_WAIT && step.first >= limit) return false;
      if (step.kind == KPACK_TASK_MEMCPY && step.second >= limit) return false;
      if (step.stream >= streams) return false;
    }
    const auto phases = variant_.vector<Phase>(VariantField::phases);
    for (const Phase& phase : phases) {
      if (!instructions_.holds(phase.first_instruction, phase.instruction_count) ||
          !steps.holds(phase.first_step, phase.step_count) || !valid(phase.condition)) {
        return false;
      }
    }
    return phases.size > 0 && events <= steps.size && streams <= UINT16_MAX;
  }

 private:
  bool valid(int32_t slot) const { return slot < 0 || static_cast<uint32_t>(slot) < slots_; }
  bool valid(const Size& size) const { return valid(size.capacity) && valid(size.actual); }

  const Table& variant_;
  uint32_t slots_ = variant_.get<uint32_t>(VariantField::slot_count);
  uint32_t kernels_ = variant_.count(VariantField::kernels);
  Span<Tensor> tensors_ = variant_.vector<Tensor>(VariantField::tensors);
  Span<Instruction> instructions_ = variant_.vector<Instruction>(VariantField::instructions);
};

}  // namespace

bool is_consistent(const Table& variant, Span<Segment> segments) {
  const auto code = variant.get<uint32_t>(VariantField::code_segment);
  if (code >= segments.size || segments[code].kind != Segment::code ||
      variant.get<uint32_t>(VariantField::constants_segment) >= segments.size) {
    return false;
  }
  const Checker check(variant);
  return check.tensors() && check.instructions() && check.kernels(segments[code].size, segments) &&
         check.plan();
}

}  // namespace kpack::core
