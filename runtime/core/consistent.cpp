// Proves once that a variant's numbers select only things that exist.
#include "index.h"
#include "kpack/tasks.h"

namespace kpack::core {
namespace {

constexpr uint32_t last_space = Tensor::state;
constexpr uint32_t last_dtype = KPACK_BFLOAT16;
constexpr uint32_t last_opcode = can_grow ? Instruction::grow : Instruction::check;
constexpr uint32_t last_step_kind = KPACK_TASK_EVENT_WAIT;

/// Collects the verdict, so that each check is one line with no branch.
class Checker {
 public:
  Checker(Table variant, Span<Segment> segments) : variant_(variant), segments_(segments) {}

  bool passes() {
    const uint32_t code = number(VariantField::code_segment);
    if (code >= segments_.size || segments_[code].kind != Segment::code) return false;
    below(number(VariantField::constants_segment), segments_.size);
    check_tensors();
    check_instructions();
    for (const uint32_t& kernel : kernels_)
      check_kernel(Table::at(&kernel), static_cast<size_t>(segments_[code].size));
    check_plan();
    return passes_;
  }

 private:
  void check_tensors() {
    const auto dims = variant_.vector<Size>(VariantField::dims);
    for (const Size& dim : dims) check(dim);
    const uint32_t inputs = variant_.count(VariantField::input_names);
    const uint32_t outputs = variant_.count(VariantField::output_names);
    within(inputs, outputs, tensors_.size);
    for (const Tensor& tensor : tensors_) {
      check(tensor.offset);
      check(tensor.bytes);
      below(tensor.space, last_space + 1);
      below(tensor.dtype, last_dtype + 1);
      below(tensor.rank, KPACK_MAX_RANK + 1);
      within(tensor.first_dim, tensor.rank, dims.size);
      if (tensor.space <= Tensor::output)
        below(tensor.index, tensor.space == Tensor::input ? inputs : outputs);
    }
    for (const uint32_t tensor : variant_.vector<uint32_t>(VariantField::shared_tensors))
      below(tensor, tensors_.size);
    check(variant_.get<Size>(VariantField::arena_bytes));
    check(variant_.get<Size>(VariantField::host_arena_bytes));
  }

  void check_instructions() {
    for (const Instruction& step : instructions_) {
      below(step.opcode, last_opcode + 1);
      below(step.target, slot_count_);
      if (step.opcode == Instruction::check) {
        const Table guard = variant_.table(VariantField::guards, step.left);
        below(guard.get<uint32_t>(GuardField::first), slot_count_);
        below(guard.get<uint32_t>(GuardField::second), slot_count_);
      } else if (step.opcode != Instruction::constant) {
        below(step.left, slot_count_);
        below(step.right, slot_count_);
      }
    }
    // No compiler makes more slots than this, and it keeps the context's size from overflowing.
    const uint32_t symbols = variant_.count(VariantField::symbols);
    below(slot_count_ - symbols, instructions_.size + tensors_.size + 1);
    below(number(VariantField::resize_count), instructions_.size + 1);
  }

  void check_kernel(Table kernel, size_t code_size) {
    const auto arguments = kernel.vector<uint32_t>(KernelField::arguments);
    for (const uint32_t tensor : arguments) below(tensor, tensors_.size);
    for (const Clean& clean : kernel.vector<Clean>(KernelField::cleans))
      below(clean.argument, arguments.size);
    within(kernel.get<uint32_t>(KernelField::input_count),
           kernel.get<uint32_t>(KernelField::output_count), arguments.size);
    const auto kind = kernel.get<uint8_t>(KernelField::kind);
    below(kind, KPACK_KERNEL_EXTERNAL + 1);
    if (kind == KPACK_KERNEL_CPU) below(kernel.get<uint32_t>(KernelField::code_offset), code_size);
    below(kernel.table(KernelField::tbe).get<uint32_t>(TbeField::segment), segments_.size);
    check(kernel.get<Size>(KernelField::block_dim));
    check(kernel.get<Size>(KernelField::operations));
  }

  void check_plan() {
    const auto steps = variant_.vector<Step>(VariantField::steps);
    const uint32_t streams = number(VariantField::stream_count);
    const uint32_t events = number(VariantField::event_count);
    below(streams, UINT16_MAX + 1);
    below(events, steps.size + 1);
    for (const Step& step : steps) {
      below(step.kind, last_step_kind + 1);
      below(step.stream, streams);
      below(step.first, step.kind == KPACK_TASK_LAUNCH         ? kernels_.size
                        : step.kind >= KPACK_TASK_EVENT_RECORD ? events
                                                               : tensors_.size);
      if (step.kind == KPACK_TASK_MEMCPY) below(step.second, tensors_.size);
    }
    const auto phases = variant_.vector<Phase>(VariantField::phases);
    below(0, phases.size);
    for (const Phase& phase : phases) {
      within(phase.first_instruction, phase.instruction_count, instructions_.size);
      within(phase.first_step, phase.step_count, steps.size);
      if (phase.condition >= 0) below(static_cast<uint32_t>(phase.condition), slot_count_);
    }
  }

  KPACK_ONE_COPY uint32_t number(int field) const { return variant_.get<uint32_t>(field); }

  KPACK_ONE_COPY void below(size_t value, size_t limit) {
    if (value >= limit) passes_ = false;
  }
  KPACK_ONE_COPY void within(uint32_t first, uint32_t count, uint32_t size) {
    if (count > size || first > size - count) passes_ = false;
  }
  KPACK_ONE_COPY void check(const Size& size) {
    const int32_t highest = size.capacity > size.actual ? size.capacity : size.actual;
    if (highest >= 0) below(static_cast<uint32_t>(highest), slot_count_);
  }

  bool passes_ = true;
  Table variant_;
  Span<Segment> segments_;
  uint32_t slot_count_ = number(VariantField::slot_count);
  Span<uint32_t> kernels_ = variant_.vector<uint32_t>(VariantField::kernels);
  Span<Tensor> tensors_ = variant_.vector<Tensor>(VariantField::tensors);
  Span<Instruction> instructions_ = variant_.vector<Instruction>(VariantField::instructions);
};

/// The part of those checks that keeps a later release's pack from running.
bool has_known_kinds(Table variant) {
  for (const Tensor& tensor : variant.vector<Tensor>(VariantField::tensors)) {
    if (tensor.space > last_space || tensor.dtype > last_dtype) return false;
  }
  for (const Instruction& step : variant.vector<Instruction>(VariantField::instructions)) {
    if (step.opcode > last_opcode) return false;
  }
  for (const Step& step : variant.vector<Step>(VariantField::steps)) {
    if (step.kind > last_step_kind) return false;
  }
  return true;
}

}  // namespace

bool is_consistent(Table variant, Span<Segment> segments) {
  return is_static_core ? has_known_kinds(variant) : Checker(variant, segments).passes();
}

}  // namespace kpack::core
