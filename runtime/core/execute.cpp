// The inline device: carries out a task on the calling thread.
#include "runtime/core/context.h"
#include "runtime/core/error.h"

namespace kpack::core {
namespace {

kpack_status needs_device(kpack_error* error) {
  return fail(error, KPACK_UNSUPPORTED_TASK, "the task needs an Ascend device");
}

int32_t run_blocks(const kpack_launch_task& task, const kpack_executor* executor) {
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
  if (executor != nullptr) return executor->run_blocks(executor->self, task.function, &args);
  int32_t result = 0;
  for (; args.block_index < args.block_dim && result == 0; ++args.block_index)
    result = task.function(&args);
  return result;
}

kpack_status launch(const kpack_launch_task& task, const kpack_executor* executor,
                    kpack_error* error) {
  if (task.kernel_kind == KPACK_KERNEL_TBE) return needs_device(error);
  const kpack_external* external = nullptr;
  if (task.kernel_kind == KPACK_KERNEL_EXTERNAL)
    KPACK_TRY(find_external(*task.context, task.kernel, external, error));
  const int32_t result =
      external != nullptr ? external->execute(external->self, &task) : run_blocks(task, executor);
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
      if (fill.on_device != 0) return needs_device(error);
      for (size_t i = 0; i < fill.bytes; ++i)
        static_cast<uint8_t*>(fill.destination)[i] =
            static_cast<uint8_t>(fill.pattern >> i % 4 * 8);
      return KPACK_OK;
    }
    case KPACK_TASK_MEMCPY: {
      const auto& copy = *reinterpret_cast<const kpack_memcpy_task*>(task);
      if (copy.to_device != 0 || copy.from_device != 0) return needs_device(error);
      if (copy.bytes > 0) __builtin_memcpy(copy.destination, copy.source, copy.bytes);
      return KPACK_OK;
    }
    case KPACK_TASK_EVENT_RECORD:
    case KPACK_TASK_EVENT_WAIT: return KPACK_OK;
    default: return fail(error, KPACK_UNSUPPORTED_TASK, "task kind %0 is unknown", "", task->kind);
  }
}
