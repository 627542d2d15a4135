// What a host with devices adds to the core: their variants, and kernels launched one at a time.
#include "kpack/host.h"
#include "runtime/core/context.h"
#include "runtime/core/failure.h"

using namespace kpack::core;

namespace {

constexpr size_t memset_size = round_to_8(sizeof(kpack_memset_task));

/// The room that `kpack_generate_kernel` needs.
size_t kernel_tasks_size(Table kernel) {
  return kernel.vector<Clean>(KernelField::cleans).size * memset_size +
         launch_size(kernel.count(KernelField::arguments));
}

kpack_status check_argument(const kpack_context& context, const Tensor& tensor,
                            const kpack_buffer& buffer, uint32_t index, kpack_error* error) {
  const int64_t needed = context.actual(tensor.bytes);
  if (!context.sized || needed < 0)
    return fail(error, KPACK_SIZE_UNKNOWN, "the size of buffer %0 is not known yet", nullptr,
                index);
  const size_t size = buffer.data != nullptr ? buffer.size : 0;
  if (size < static_cast<uint64_t>(needed)) {
    return fail(error, KPACK_BUFFER_TOO_SMALL, "buffer %0 has %1 bytes, but needs %2", nullptr,
                {index, static_cast<int64_t>(size), needed});
  }
  return check_alignment(error, buffer.data, element_size(tensor.dtype), "tensor");
}

/// An older `kpack link` keeps a variant's feature bits, but drops the fields that they stand for.
bool lost_last_arguments(Table variant) {
  if ((variant.get<uint64_t>(VariantField::features) & KPACK_FEATURE_TBE_LAST_ARGUMENTS) == 0)
    return false;
  for (const uint32_t& kernel : variant.vector<uint32_t>(VariantField::kernels)) {
    const Table tbe = Table::at(&kernel).table(KernelField::tbe);
    if (tbe.get<uint8_t>(TbeField::takes_overflow_status) != 0 || tbe.count(TbeField::scalars) > 0)
      return false;
  }
  return true;
}

}  // namespace

kpack_status kpack_select_ascend(const kpack_pack* pack, const char* entry, const char* soc,
                                 kpack_cpu cpu, kpack_variant* variant, kpack_error* error) {
  cpu.features |= KPACK_FEATURE_TBE_LAST_ARGUMENTS;
  const kpack_status status = kpack::core::select(*pack, entry, soc, cpu, *variant, error);
  if (status == KPACK_UNSUPPORTED_TARGET && *soc != 0 && error != nullptr)
    error->pattern = "the pack is built for %s, which this device cannot run";
  if (status == KPACK_OK && lost_last_arguments(Table(variant->record))) {
    return fail(
        error, KPACK_UNSUPPORTED_TARGET,
        "an older kpack linked the pack, and dropped arguments of its kernels: link it again");
  }
  return status;
}

kpack_status kpack_host_arena_size(const kpack_context* context, kpack_sizing sizing,
                                   int64_t* bytes, kpack_error* error) {
  return arena_size(*context, sizing, *bytes, error, VariantField::host_arena_bytes);
}

kpack_status kpack_bind_host_arena(kpack_context* context, void* data, size_t size,
                                   kpack_error* error) {
  return bind(*context, host_arena_buffer, {static_cast<uint8_t*>(data), size}, error);
}

kpack_status kpack_kernel(const kpack_context* context, uint32_t kernel, kpack_sizing sizing,
                          kpack_kernel_info* info, kpack_error* error) {
  const Table table = context->variant.table(VariantField::kernels, kernel);
  if (!table.exists()) return no_such(error, "kernel", kernel);
  info->name = table.string(KernelField::name);
  info->kind = static_cast<kpack_kernel_kind>(table.get<uint8_t>(KernelField::kind));
  info->op = table.table(KernelField::op).string(OpField::type);
  const auto inputs = table.get<uint32_t>(KernelField::input_count);
  const auto outputs = table.get<uint32_t>(KernelField::output_count);
  info->counts[KPACK_INPUT] = inputs;
  info->counts[KPACK_OUTPUT] = outputs;
  info->counts[KPACK_WORKSPACE] = table.count(KernelField::arguments) - inputs - outputs;
  info->block_dim = context->value_of(table.get<Size>(KernelField::block_dim), sizing);
  info->operations = context->bound(table.get<Size>(KernelField::operations));
  if (info->block_dim >= 0) return KPACK_OK;
  return fail(error, KPACK_SIZE_UNKNOWN, "the block_dim of \"%s\" is unbounded, or not known yet",
              info->name);
}

kpack_status kpack_generate_kernel(const kpack_context* context, uint32_t kernel,
                                   const kpack_buffer* buffers, uint32_t count, uint32_t stream,
                                   void* tasks, size_t capacity, size_t* used, kpack_error* error) {
  *used = 0;
  const Table table = context->variant.table(VariantField::kernels, kernel);
  if (!table.exists()) return no_such(error, "kernel", kernel);
  const auto arguments = table.vector<uint32_t>(KernelField::arguments);
  if (count != arguments.size) {
    return fail(error, KPACK_INVALID_ARGUMENT, "kernel %0 takes %1 buffers, but got %2", nullptr,
                {kernel, arguments.size, count});
  }
  for (uint32_t i = 0; i < count; ++i)
    KPACK_TRY(check_argument(*context, context->tensors[arguments[i]], buffers[i], i, error));
  KPACK_TRY(check_alignment(error, tasks, 8, "task list"));
  if (capacity < kernel_tasks_size(table))
    return fail(error, KPACK_BUFFER_TOO_SMALL, "the task list is too small");

  const auto append = [&](kpack_task_kind kind, size_t size) {
    auto* task = reinterpret_cast<kpack_task*>(static_cast<uint8_t*>(tasks) + *used);
    *task = {static_cast<uint16_t>(kind), static_cast<uint16_t>(stream),
             static_cast<uint32_t>(size)};
    *used += size;
    return task;
  };
  for (const auto [i, pattern] : table.vector<Clean>(KernelField::cleans)) {
    auto& fill = *reinterpret_cast<kpack_memset_task*>(append(KPACK_TASK_MEMSET, memset_size));
    fill = {fill.task, buffers[i].data,
            static_cast<size_t>(context->actual(context->tensors[arguments[i]].bytes)), pattern,
            is_on_device(*context, arguments[i])};
  }
  auto& launch =
      *reinterpret_cast<kpack_launch_task*>(append(KPACK_TASK_LAUNCH, launch_size(count)));
  launch.address_count = count;
  describe_launch(*context, kernel, table, launch);
  for (uint32_t i = 0; i < count; ++i) reinterpret_cast<void**>(&launch + 1)[i] = buffers[i].data;
  return KPACK_OK;
}

size_t kpack_generate_kernel_size(const kpack_context* context, uint32_t kernel) {
  const Table table = context->variant.table(VariantField::kernels, kernel);
  return table.exists() ? kernel_tasks_size(table) : 0;
}
