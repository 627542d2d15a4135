// Turning the steps of the plan into tasks with addresses, and walking from phase to phase.
#include "runtime/core/context.h"
#include "runtime/core/error.h"

namespace kpack::core {
namespace {

Buffer space_of(const kpack_context& context, const Tensor& tensor) {
  switch (tensor.space) {
    case Tensor::input: return context.buffers[tensor.index];
    case Tensor::output: return context.buffers[context.input_count + tensor.index];
    case Tensor::arena: return context.arena;
    case Tensor::host_arena: return context.host_arena;
    case Tensor::constants: return context.constants;
    default:
      return {reinterpret_cast<uint8_t*>(context.slots), context.slot_count * sizeof(int64_t)};
  }
}

/// Finds a tensor's bytes, and makes sure that they lie inside the buffer that holds them.
kpack_status locate(const kpack_context& context, uint32_t index, Buffer& found,
                    kpack_error* error) {
  const Tensor& tensor = context.tensors[index];
  const Buffer space = space_of(context, tensor);
  const auto offset = static_cast<uint64_t>(context.actual(tensor.offset));
  const auto bytes = static_cast<uint64_t>(context.actual(tensor.bytes));
  if (offset > space.size || bytes > space.size - offset) {
    return fail(error, KPACK_BUFFER_TOO_SMALL, "tensor %0 lies outside its buffer", "", index);
  }
  found = {space.data + offset, static_cast<size_t>(bytes)};
  return KPACK_OK;
}

/// Starts a record if there is room for it.
template <typename Record>
Record* start(const Step& step, Buffer room, size_t size = round_to_8(sizeof(Record))) {
  if (size > room.size) return nullptr;
  auto* record = reinterpret_cast<Record*>(room.data);
  record->task = {step.kind, step.stream, static_cast<uint32_t>(size)};
  return record;
}

/// Null if there is no room. The caller fills in the addresses.
void** start_launch(const kpack_context& context, const Step& step, const Table& kernel,
                    uint32_t address_count, Buffer room) {
  auto* launch = start<kpack_launch_task>(step, room, launch_size(address_count));
  if (launch == nullptr) return nullptr;
  launch->kernel = step.first;
  launch->block_dim =
      static_cast<uint32_t>(context.actual(kernel.get<Size>(KernelField::block_dim)));
  launch->address_count = address_count;
  launch->kernel_kind = static_cast<kpack_kernel_kind>(kernel.get<uint8_t>(KernelField::kind));
  launch->context = &context;
  launch->function = reinterpret_cast<kpack_kernel_fn>(
      const_cast<uint8_t*>(context.code + kernel.get<uint32_t>(KernelField::code_offset)));
  launch->constant_offsets = kernel.vector<uint64_t>(KernelField::constant_offsets).data;
  return reinterpret_cast<void**>(launch + 1);
}

kpack_status write_launch(const kpack_context& context, const Step& step, Buffer room,
                          kpack_error* error) {
  const Table kernel = context.kernel(step.first);
  const auto arguments = kernel.vector<uint32_t>(KernelField::arguments);
  void** address = start_launch(context, step, kernel, arguments.size, room);
  if (address == nullptr) return KPACK_MORE;
  for (const uint32_t tensor : arguments) {
    Buffer found = {};
    KPACK_TRY(locate(context, tensor, found, error));
    *address++ = found.data;
  }
  return KPACK_OK;
}

uint8_t is_on_device(const kpack_context& context, uint32_t tensor) {
  return context.on_device && context.tensors[tensor].space <= Tensor::arena ? 1 : 0;
}

kpack_status no_room(kpack_error* error) {
  return fail(error, KPACK_BUFFER_TOO_SMALL, "the next task does not fit in the task list");
}

/// KPACK_MORE if the record does not fit.
kpack_status write_task(const kpack_context& context, const Step& step, Buffer room,
                        kpack_error* error) {
  Buffer to = {};
  Buffer from = {};
  switch (step.kind) {
    case KPACK_TASK_LAUNCH: return write_launch(context, step, room, error);
    case KPACK_TASK_MEMSET: {
      auto* fill = start<kpack_memset_task>(step, room);
      if (fill == nullptr) return KPACK_MORE;
      KPACK_TRY(locate(context, step.first, to, error));
      *fill = {fill->task, to.data, to.size, step.second, is_on_device(context, step.first)};
      return KPACK_OK;
    }
    case KPACK_TASK_MEMCPY: {
      auto* copy = start<kpack_memcpy_task>(step, room);
      if (copy == nullptr) return KPACK_MORE;
      KPACK_TRY(locate(context, step.first, to, error));
      KPACK_TRY(locate(context, step.second, from, error));
      *copy = {copy->task,
               to.data,
               from.data,
               to.size < from.size ? to.size : from.size,
               is_on_device(context, step.first),
               is_on_device(context, step.second)};
      return KPACK_OK;
    }
    case KPACK_TASK_EVENT_RECORD:
    case KPACK_TASK_EVENT_WAIT: {
      auto* event = start<kpack_event_task>(step, room);
      if (event == nullptr) return KPACK_MORE;
      event->event = step.first;
      return KPACK_OK;
    }
    default: return fail(error, KPACK_UNSUPPORTED_TASK, "task kind %0 is unknown", "", step.kind);
  }
}

Span<Step> steps_of(const kpack_context& context) {
  const auto steps = context.variant.vector<Step>(VariantField::steps);
  return {steps.data + context.phase->first_step, context.phase->step_count};
}

/// KPACK_MORE inside a phase, KPACK_OK past the last one.
kpack_status enter(kpack_context& context, uint32_t index, kpack_error* error) {
  context.phase = nullptr;
  const auto phases = context.variant.vector<Phase>(VariantField::phases);
  if (index >= phases.size) return KPACK_OK;
  const Phase& phase = phases[index];
  KPACK_TRY(run_instructions(context, phase.first_instruction, phase.instruction_count, error));
  context.phase = &phase;
  return KPACK_MORE;
}

kpack_status not_begun(kpack_error* error) {
  return fail(error, KPACK_INVALID_ARGUMENT, "no run has begun");
}

}  // namespace
}  // namespace kpack::core

using namespace kpack::core;

kpack_status kpack_begin(kpack_context* context, kpack_error* error) {
  KPACK_TRY(check_buffers(*context, error));
  const kpack_status status = enter(*context, 0, error);
  return status == KPACK_MORE ? KPACK_OK : status;
}

kpack_status kpack_advance(kpack_context* context, kpack_error* error) {
  const Phase* phase = context->phase;
  if (phase == nullptr) return not_begun(error);
  const bool holds = phase->condition < 0 || context->slots[phase->condition] != 0;
  return enter(*context, holds ? phase->next : phase->otherwise, error);
}

kpack_status kpack_generate(const kpack_context* context, uint32_t stream, uint32_t* cursor,
                            void* tasks, size_t capacity, size_t* used, kpack_error* error) {
  *used = 0;
  if (context->phase == nullptr) return not_begun(error);
  KPACK_TRY(check_alignment(tasks, 8, "the task list", error));
  const Span<Step> steps = steps_of(*context);
  for (; *cursor < steps.size; ++*cursor) {
    if (stream != KPACK_ALL_STREAMS && steps[*cursor].stream != stream) continue;
    const Buffer room = {static_cast<uint8_t*>(tasks) + *used, capacity - *used};
    const kpack_status status = write_task(*context, steps[*cursor], room, error);
    if (status == KPACK_MORE && *used == 0) return no_room(error);
    if (status != KPACK_OK) return status;
    *used += reinterpret_cast<const kpack_task*>(room.data)->size;
  }
  return KPACK_OK;
}

kpack_status kpack_generate_kernel(const kpack_context* context, uint32_t kernel,
                                   const kpack_buffer* buffers, uint32_t count, uint32_t stream,
                                   void* tasks, size_t capacity, size_t* used, kpack_error* error) {
  const Table table = context->kernel(kernel);
  const auto arguments = table.vector<uint32_t>(KernelField::arguments);
  if (table.position() == 0 || count != arguments.size) {
    return fail(error, KPACK_INVALID_ARGUMENT, "kernel %0 takes %1 buffers, but got %2", "", kernel,
                arguments.size, count);
  }
  KPACK_TRY(check_alignment(tasks, 8, "the task list", error));
  const auto bytes_of = [&](uint32_t i) {
    return context->actual(context->tensors[arguments[i]].bytes);
  };
  for (uint32_t i = 0; i < count; ++i) {
    if (!context->sized || bytes_of(i) < 0)
      return fail(error, KPACK_SIZE_UNKNOWN, "the size of buffer %0 is not known yet", "", i);
    const size_t size = buffers[i].data != nullptr ? buffers[i].size : 0;
    if (size < static_cast<uint64_t>(bytes_of(i))) {
      return fail(error, KPACK_BUFFER_TOO_SMALL, "buffer %0 has %1 bytes, but needs %2", "", i,
                  static_cast<int64_t>(size), bytes_of(i));
    }
    KPACK_TRY(check_alignment(buffers[i].data, element_size(context->tensors[arguments[i]].dtype),
                              "a tensor of this dtype", error));
  }

  *used = 0;
  const auto room = [&] { return Buffer{static_cast<uint8_t*>(tasks) + *used, capacity - *used}; };
  for (const auto [i, pattern] : table.vector<Clean>(KernelField::cleans)) {
    auto* fill =
        start<kpack_memset_task>({KPACK_TASK_MEMSET, static_cast<uint16_t>(stream), 0, 0}, room());
    if (fill == nullptr) return no_room(error);
    *fill = {fill->task, buffers[i].data, static_cast<size_t>(bytes_of(i)), pattern,
             is_on_device(*context, arguments[i])};
    *used += fill->task.size;
  }
  void** addresses =
      start_launch(*context, {KPACK_TASK_LAUNCH, static_cast<uint16_t>(stream), kernel, 0}, table,
                   count, room());
  if (addresses == nullptr) return no_room(error);
  for (uint32_t i = 0; i < count; ++i) addresses[i] = buffers[i].data;
  *used += launch_size(count);
  return KPACK_OK;
}

kpack_status kpack_run(kpack_context* context, const kpack_executor* executor, kpack_error* error) {
  KPACK_TRY(kpack_begin(context, error));
  const Buffer room = {reinterpret_cast<uint8_t*>(context->task), SIZE_MAX};
  kpack_status status = KPACK_MORE;
  for (; status == KPACK_MORE; status = kpack_advance(context, error)) {
    for (const Step& step : steps_of(*context)) {
      KPACK_TRY(write_task(*context, step, room, error));
      KPACK_TRY(kpack_execute(context->task, executor, error));
    }
  }
  return status;
}
