// Turning the steps of the plan into tasks with addresses, and walking from phase to phase.
#include "context.h"
#include "failure.h"

namespace kpack::core {
namespace {

bool locate(const kpack_context& context, uint32_t index, Buffer& found) {
  const Tensor& tensor = context.tensors[index];
  return core::locate(context, tensor, static_cast<uint64_t>(context.actual(tensor.offset)),
                      static_cast<uint64_t>(context.actual(tensor.bytes)), found);
}

/// For any task but a launch.
size_t plain_task_size(uint16_t kind) {
  constexpr size_t event = round_to_8(sizeof(kpack_event_task));
  constexpr size_t fill = round_to_8(sizeof(kpack_memset_task));
  constexpr size_t copy = round_to_8(sizeof(kpack_memcpy_task));
  return kind >= KPACK_TASK_EVENT_RECORD ? event : kind == KPACK_TASK_MEMSET ? fill : copy;
}

bool is_on(const Step& step, uint32_t stream) {
  return stream == KPACK_ALL_STREAMS || step.stream == stream;
}

/// Starts a record if there is room for it.
bool start(const Step& step, kpack_task& task, size_t size, size_t room) {
  if (size > room) return false;
  task = {step.kind, step.stream, static_cast<uint32_t>(size)};
  return true;
}

kpack_status write_launch(const kpack_context& context, const Step& step, kpack_task& task,
                          size_t room, kpack_error* error) {
  const Table kernel = context.kernel(step.first);
  const auto arguments = kernel.vector<uint32_t>(KernelField::arguments);
  if (!start(step, task, launch_size(arguments.size), room)) return KPACK_MORE;
  auto& launch = reinterpret_cast<kpack_launch_task&>(task);
  launch.address_count = arguments.size;
  describe_launch(context, step.first, kernel, launch);
  auto* address = reinterpret_cast<void**>(&launch + 1);
  for (const uint32_t tensor : arguments) {
    Buffer found;
    if (!locate(context, tensor, found)) return outside(error);
    *address++ = found.data;
  }
  return KPACK_OK;
}

/// KPACK_MORE if the record does not fit.
kpack_status write_task(const kpack_context& context, const Step& step, kpack_task& task,
                        size_t room, kpack_error* error) {
  if (step.kind == KPACK_TASK_LAUNCH) return write_launch(context, step, task, room, error);
  const bool is_event = step.kind >= KPACK_TASK_EVENT_RECORD;
  const bool fills = step.kind == KPACK_TASK_MEMSET;
  if (!start(step, task, plain_task_size(step.kind), room)) return KPACK_MORE;
  if (is_event) {
    reinterpret_cast<kpack_event_task&>(task).event = step.first;
    return KPACK_OK;
  }
  Buffer to;
  Buffer from;
  if (!locate(context, step.first, to) || (!fills && !locate(context, step.second, from)))
    return outside(error);
  const uint8_t to_device = is_on_device(context, step.first);
  if (fills) {
    auto& fill = reinterpret_cast<kpack_memset_task&>(task);
    fill.destination = to.data;
    fill.bytes = to.size;
    fill.pattern = step.second;
    fill.on_device = to_device;
  } else {
    auto& copy = reinterpret_cast<kpack_memcpy_task&>(task);
    copy.destination = to.data;
    copy.source = from.data;
    copy.bytes = to.size < from.size ? to.size : from.size;
    copy.to_device = to_device;
    copy.from_device = is_on_device(context, step.second);
  }
  return KPACK_OK;
}

KPACK_ONE_COPY Span<Step> steps_of(const kpack_context& context) {
  const auto steps = context.variant.vector<Step>(VariantField::steps);
  return {steps.data + context.phase->first_step, context.phase->step_count};
}

/// KPACK_MORE if the buffers are large enough for the phase that has been entered.
kpack_status wait_for_memory(kpack_context& context, kpack_error* error) {
  const kpack_status status = check_buffers(context, error);
  context.paused = status == KPACK_BUFFER_TOO_SMALL;
  if (!context.paused) return status == KPACK_OK ? KPACK_MORE : status;
  if (error != nullptr) error->status = KPACK_NEEDS_MEMORY;
  return KPACK_NEEDS_MEMORY;
}

bool is_paused(const kpack_context& context) {
  return can_grow && context.paused && context.phase != nullptr;
}

/// KPACK_MORE inside a phase, KPACK_OK past the last one.
kpack_status enter(kpack_context& context, uint32_t index, kpack_error* error) {
  context.phase = nullptr;
  const auto phases = context.variant.vector<Phase>(VariantField::phases);
  if (index >= phases.size) return KPACK_OK;
  const Phase& phase = phases[index];
  KPACK_TRY(run_instructions(context, phase.first_instruction, phase.instruction_count, error));
  context.phase = &phase;
  return can_grow && context.grows ? wait_for_memory(context, error) : KPACK_MORE;
}

/// Runs the phase that has been entered, and all that follow.
template <typename Execute>
kpack_status run_phases(kpack_context* context, kpack_error* error, const Execute& execute) {
  const Buffer& slots = context->buffers()[slots_buffer];
  auto& task = *reinterpret_cast<kpack_task*>(slots.data + slots.size);
  kpack_status status = KPACK_MORE;
  for (; status == KPACK_MORE; status = kpack_advance(context, error)) {
    for (const Step& step : steps_of(*context)) {
      KPACK_TRY(write_task(*context, step, task, SIZE_MAX, error));
      KPACK_TRY(execute(&task));
    }
  }
  return status;
}

kpack_status run_phases(kpack_context* context, const kpack_executor* executor,
                        kpack_error* error) {
  return run_phases(context, error,
                    [&](const kpack_task* task) { return kpack_execute(task, executor, error); });
}

kpack_status not_begun(kpack_error* error) {
  return fail(error, KPACK_INVALID_ARGUMENT, "no run has begun");
}

}  // namespace

void describe_launch(const kpack_context& context, uint32_t index, Table kernel,
                     kpack_launch_task& launch) {
  launch.kernel = index;
  launch.context = &context;
  launch.block_dim =
      static_cast<uint32_t>(context.actual(kernel.get<Size>(KernelField::block_dim)));
  launch.kernel_kind = static_cast<kpack_kernel_kind>(kernel.get<uint8_t>(KernelField::kind));
  launch.function = reinterpret_cast<kpack_kernel_fn>(
      reinterpret_cast<uintptr_t>(context.code) + kernel.get<uint32_t>(KernelField::code_offset));
  launch.constant_offsets = kernel.vector<uint64_t>(KernelField::constant_offsets).data;
}

}  // namespace kpack::core

using namespace kpack::core;

kpack_status kpack_begin(kpack_context* context, kpack_error* error) {
  KPACK_TRY(forget_growth(*context, error));
  KPACK_TRY(check_buffers(*context, error));
  const kpack_status status = enter(*context, 0, error);
  return status == KPACK_MORE ? KPACK_OK : status;
}

kpack_status kpack_advance(kpack_context* context, kpack_error* error) {
  const Phase* phase = context->phase;
  if (phase == nullptr) return not_begun(error);
  if (is_paused(*context)) return wait_for_memory(*context, error);
  const bool holds = phase->condition < 0 || context->slots[phase->condition] != 0;
  return enter(*context, holds ? phase->next : phase->otherwise, error);
}

size_t kpack_generate_size(const kpack_context* context, uint32_t stream) {
  size_t size = 0;
  for (const Step& step : context->variant.vector<Step>(VariantField::steps)) {
    if (!is_on(step, stream)) continue;
    size += step.kind == KPACK_TASK_LAUNCH
                ? launch_size(context->kernel(step.first).count(KernelField::arguments))
                : plain_task_size(step.kind);
  }
  return size;
}

kpack_status kpack_generate(const kpack_context* context, uint32_t stream, uint32_t* cursor,
                            void* tasks, size_t capacity, size_t* used, kpack_error* error) {
  *used = 0;
  if (context->phase == nullptr) return not_begun(error);
  KPACK_TRY(check_alignment(error, tasks, 8, "task list"));
  const Span<Step> steps = steps_of(*context);
  for (; *cursor < steps.size; ++*cursor) {
    const Step& step = steps[*cursor];
    if (!is_on(step, stream)) continue;
    auto& task = *reinterpret_cast<kpack_task*>(static_cast<uint8_t*>(tasks) + *used);
    const kpack_status status = write_task(*context, step, task, capacity - *used, error);
    if (status == KPACK_MORE && *used == 0)
      return fail(error, KPACK_BUFFER_TOO_SMALL, "the task list is too small");
    if (status != KPACK_OK) return status;
    *used += task.size;
  }
  return KPACK_OK;
}

kpack_status kpack_run(kpack_context* context, const kpack_executor* executor, kpack_error* error) {
  KPACK_TRY(kpack_begin(context, error));
  return run_phases(context, executor, error);
}

kpack_status kpack_run_observed(kpack_context* context, const kpack_executor* executor,
                                const kpack_observer* observer, kpack_error* error) {
  KPACK_TRY(kpack_begin(context, error));
  return run_phases(context, error, [&](const kpack_task* task) {
    if (observer->before != nullptr) observer->before(observer->self, task);
    const kpack_status status = kpack_execute(task, executor, error);
    if (observer->after != nullptr) observer->after(observer->self, task);
    return status;
  });
}

#if KPACK_CAN_GROW
kpack_status kpack_resume(kpack_context* context, const kpack_executor* executor,
                          kpack_error* error) {
  if (!is_paused(*context)) return fail(error, KPACK_INVALID_ARGUMENT, "no run needs memory");
  const kpack_status status = wait_for_memory(*context, error);
  return status == KPACK_MORE ? run_phases(context, executor, error) : status;
}
#endif
