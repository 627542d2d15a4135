// The inline device: carries out a task on the calling thread.
#include "context.h"
#include "failure.h"

namespace kpack::core {
namespace {

/// For a task that is a device's, or of an unknown kind.
KPACK_ONE_COPY kpack_status unsupported(kpack_error* error) {
  return fail(error, KPACK_UNSUPPORTED_TASK, "the CPU cannot run this task");
}

int32_t run_blocks(const kpack_launch_task& task, const kpack_executor* executor) {
  kpack_kernel_args args;
  args.size = sizeof args;
  args.block_index = 0;
  args.block_dim = task.block_dim;
  args.address_count = task.address_count;
  args.addresses = kpack_launch_addresses(&task);
  args.constants = task.context->buffers()[constants_buffer].data;
  args.constant_offsets = task.constant_offsets;
  args.dims = task.context->slots;
  if (executor != nullptr) return executor->run_blocks(executor->self, entry_of(task), &args);
  int32_t result = 0;
  for (; args.block_index < args.block_dim && result == 0; ++args.block_index)
    result = entry_of(task)(&args);
  return result;
}

kpack_status launch(const kpack_launch_task& task, const kpack_executor* executor,
                    kpack_error* error) {
  int32_t result = 0;
  if (is_static_core || task.kernel_kind == KPACK_KERNEL_CPU) {
    result = run_blocks(task, executor);
  } else if (task.kernel_kind == KPACK_KERNEL_EXTERNAL) {
    const kpack_external* external =
        find_external(*task.context, task.context->kernel(task.kernel), error);
    if (external == nullptr) return KPACK_NOT_FOUND;
    result = external->execute(external->self, &task);
  } else {
    return unsupported(error);
  }
  return result == 0 ? KPACK_OK : kernel_failure(error, task.context->kernel(task.kernel), result);
}

void fill(uint8_t* bytes, size_t size, uint32_t pattern) {
  for (size_t i = 0; i < size; ++i, pattern = pattern >> 8 | pattern << 24)
    bytes[i] = static_cast<uint8_t>(pattern);
}

}  // namespace

kpack_status kernel_failure(kpack_error* error, Table kernel, int32_t result) {
  const char* failure = kernel.string(KernelField::failures, static_cast<uint32_t>(result) - 1);
  const bool is_listed = *failure != 0;
  return fail(error, KPACK_KERNEL_FAILED, is_listed ? "%s" : "kernel \"%s\" failed with status %0",
              is_listed ? failure : kernel.string(KernelField::name), {result, 0, 0});
}

}  // namespace kpack::core

using namespace kpack::core;

void* const* kpack_launch_addresses(const kpack_launch_task* task) {
  return reinterpret_cast<void* const*>(task + 1);
}

kpack_status kpack_execute(const kpack_task* task, const kpack_executor* executor,
                           kpack_error* error) {
  switch (task->kind) {
    case KPACK_TASK_LAUNCH:
      return launch(*reinterpret_cast<const kpack_launch_task*>(task), executor, error);
    case KPACK_TASK_MEMSET: {
      const auto& set = *reinterpret_cast<const kpack_memset_task*>(task);
      if (!is_static_core && set.on_device != 0) return unsupported(error);
      fill(static_cast<uint8_t*>(set.destination), set.bytes, set.pattern);
      return KPACK_OK;
    }
    case KPACK_TASK_MEMCPY: {
      const auto& copy = *reinterpret_cast<const kpack_memcpy_task*>(task);
      if (!is_static_core && (copy.to_device != 0 || copy.from_device != 0))
        return unsupported(error);
      // A shared input or output is in its place already.
      if (copy.bytes > 0 && copy.destination != copy.source)
        __builtin_memcpy(copy.destination, copy.source, copy.bytes);
      return KPACK_OK;
    }
    case KPACK_TASK_EVENT_RECORD:
    case KPACK_TASK_EVENT_WAIT: return KPACK_OK;
    default: return unsupported(error);
  }
}
