// The inline device: carries out a task on the calling thread.
#include "runtime/core/context.h"
#include "runtime/core/error.h"

namespace kpack::core {
namespace {

kpack_status launch(const kpack_launch_task& task, const kpack_executor* executor,
                    kpack_error* error) {
  kpack_kernel_args args = {
      .size = sizeof args,
      .block_index = 0,
      .block_dim = task.block_dim,
      .address_count = task.address_count,
      .addresses = kpack_launch_addresses(&task),
      .constants = task.context->constants.data,
      .constant_offsets = task.constant_offsets,
      .dims = task.context->slots,
  };
  int32_t result = 0;
  if (executor != nullptr) {
    result = executor->run_blocks(executor->self, task.function, &args);
  } else {
    for (; args.block_index < args.block_dim && result == 0; ++args.block_index)
      result = task.function(&args);
  }
  if (result == 0) return KPACK_OK;

  const Table kernel = task.context->kernel(task.kernel);
  const char* failure = kernel.string(KernelField::failures, static_cast<uint32_t>(result) - 1);
  if (*failure != 0) return fail(error, KPACK_KERNEL_FAILED, "%s", failure);
  return fail(error, KPACK_KERNEL_FAILED, "kernel \"%s\" failed with status %0",
              kernel.string(KernelField::name), result);
}

}  // namespace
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
      const auto& fill = *reinterpret_cast<const kpack_memset_task*>(task);
      if (fill.bytes > 0) __builtin_memset(fill.destination, fill.value, fill.bytes);
      return KPACK_OK;
    }
    case KPACK_TASK_MEMCPY: {
      const auto& copy = *reinterpret_cast<const kpack_memcpy_task*>(task);
      if (copy.bytes > 0) __builtin_memcpy(copy.destination, copy.source, copy.bytes);
      return KPACK_OK;
    }
    case KPACK_TASK_EVENT_RECORD:
    case KPACK_TASK_EVENT_WAIT: return KPACK_OK;
    default: return fail(error, KPACK_UNSUPPORTED_TASK, "task kind %0 is unknown", "", task->kind);
  }
}
