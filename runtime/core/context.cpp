// Laying out a context, and binding buffers to it.
#include "runtime/core/context.h"

#include "runtime/core/error.h"

namespace kpack::core {
namespace {

size_t largest_task(const Table& variant) {
  static_assert(sizeof(kpack_launch_task) >= sizeof(kpack_memcpy_task) &&
                sizeof(kpack_launch_task) >= sizeof(kpack_memset_task));
  uint32_t most = 0;
  for (uint32_t i = 0; i < variant.count(VariantField::kernels); ++i) {
    const uint32_t count = variant.table(VariantField::kernels, i).count(KernelField::arguments);
    if (count > most) most = count;
  }
  return launch_size(most);
}

kpack_status check_size(const Buffer& buffer, int64_t needed, const char* subject,
                        kpack_error* error) {
  const size_t size = buffer.data != nullptr ? buffer.size : 0;
  if (needed >= 0 && size >= static_cast<uint64_t>(needed)) return KPACK_OK;
  return fail(error, KPACK_BUFFER_TOO_SMALL, "the buffer for \"%s\" has %0 bytes, but needs %1",
              subject, static_cast<int64_t>(size), needed);
}

kpack_status check_tensor(const kpack_context& context, uint32_t i, const Buffer& buffer,
                          kpack_error* error) {
  const int64_t needed = context.bound(context.tensors[i].bytes);
  // Binding is on the path of every launch, so the name is looked up only for an error.
  return check_size(buffer, needed, "", nullptr) == KPACK_OK
             ? KPACK_OK
             : check_size(buffer, needed, context.name(i), error);
}

kpack_status check_arena(const kpack_context& context, int size_field, const Buffer& arena,
                         kpack_error* error) {
  return check_size(arena, context.bound(context.variant.get<Size>(size_field)), "arena", error);
}

kpack_status bind(kpack_context& context, uint32_t i, void* data, size_t size, kpack_error* error) {
  const Buffer buffer = {static_cast<uint8_t*>(data), size};
  KPACK_TRY(check_alignment(data, element_size(context.tensors[i].dtype), "a tensor of this dtype",
                            error));
  if (context.sized) KPACK_TRY(check_tensor(context, i, buffer, error));
  context.buffers[i] = buffer;
  return KPACK_OK;
}

kpack_status bind_arena(const kpack_context& context, int size_field, Buffer& arena, void* data,
                        size_t size, kpack_error* error) {
  const Buffer buffer = {static_cast<uint8_t*>(data), size};
  KPACK_TRY(check_alignment(data, context.variant.get<uint32_t>(VariantField::arena_alignment),
                            "the arena", error));
  if (context.sized) KPACK_TRY(check_arena(context, size_field, buffer, error));
  arena = buffer;
  return KPACK_OK;
}

}  // namespace

uint32_t element_size(uint8_t dtype) {
  switch (dtype) {
    case KPACK_INT64:
    case KPACK_UINT64:
    case KPACK_FLOAT64: return 8;
    case KPACK_INT32:
    case KPACK_UINT32:
    case KPACK_FLOAT32: return 4;
    case KPACK_INT16:
    case KPACK_UINT16:
    case KPACK_FLOAT16:
    case KPACK_BFLOAT16: return 2;
    default: return 1;
  }
}

size_t context_size(const Table& variant) {
  const size_t buffers =
      variant.count(VariantField::input_names) + variant.count(VariantField::output_names);
  return sizeof(kpack_context) + variant.get<uint32_t>(VariantField::slot_count) * sizeof(int64_t) +
         largest_task(variant) + buffers * sizeof(Buffer);
}

kpack_status check_alignment(const void* address, uint32_t alignment, const char* subject,
                             kpack_error* error) {
  if ((reinterpret_cast<uintptr_t>(address) & (alignment - 1)) == 0) return KPACK_OK;
  return fail(error, KPACK_MISALIGNED, "%s must be aligned to %0 bytes", subject, alignment);
}

kpack_status check_buffers(kpack_context& context, kpack_error* error) {
  if (context.checked) return KPACK_OK;
  if (!context.sized) return fail(error, KPACK_SIZE_UNKNOWN, "the input shapes have not been set");
  for (uint32_t i = 0; i < context.input_count + context.output_count; ++i) {
    KPACK_TRY(check_tensor(context, i, context.buffers[i], error));
  }
  KPACK_TRY(check_arena(context, VariantField::arena_bytes, context.arena, error));
  KPACK_TRY(check_arena(context, VariantField::host_arena_bytes, context.host_arena, error));
  KPACK_TRY(notify_externals(context, &kpack_external::resize, error));
  context.checked = true;
  return KPACK_OK;
}

}  // namespace kpack::core

using namespace kpack::core;

const char* kpack_context::name(uint32_t i) const {
  return i < input_count ? variant.string(VariantField::input_names, i)
                         : variant.string(VariantField::output_names, i - input_count);
}

kpack_status kpack_context_init(const kpack_variant* variant, void* memory, size_t size,
                                kpack_context** context, kpack_error* error) {
  auto* bytes = static_cast<uint8_t*>(memory);
  KPACK_TRY(check_alignment(memory, alignof(kpack_context), "the context", error));
  KPACK_TRY(
      check_size({bytes, size}, static_cast<int64_t>(variant->context_size), "context", error));
  __builtin_memset(memory, 0, variant->context_size);

  auto& self = *static_cast<kpack_context*>(memory);
  self.variant = table_at(variant->bytes, variant->position);
  self.tensors = self.variant.vector<Tensor>(VariantField::tensors);
  self.pack = variant->bytes;
  self.on_device = *self.variant.string(VariantField::soc) != 0;
  self.code = static_cast<const uint8_t*>(variant->code);
  const Segment& constants =
      segments_of(variant->bytes)[self.variant.get<uint32_t>(VariantField::constants_segment)];
  self.constants = {const_cast<uint8_t*>(variant->bytes) + constants.offset,
                    static_cast<size_t>(constants.size)};
  self.input_count = variant->input_count;
  self.output_count = variant->output_count;
  self.slot_count = self.variant.get<uint32_t>(VariantField::slot_count);
  self.slots = reinterpret_cast<int64_t*>(&self + 1);
  self.task = reinterpret_cast<kpack_task*>(self.slots + self.slot_count);
  self.buffers = reinterpret_cast<Buffer*>(bytes + variant->context_size) -
                 (self.input_count + self.output_count);
  __builtin_memset(self.slots, -1, self.slot_count * sizeof(int64_t));

  if (self.variant.count(VariantField::symbols) == 0) {
    KPACK_TRY(
        run_instructions(self, 0, self.variant.get<uint32_t>(VariantField::resize_count), error));
    self.sized = true;
  }
  *context = &self;
  return KPACK_OK;
}

kpack_status kpack_bind_input(kpack_context* context, uint32_t index, const void* data, size_t size,
                              kpack_error* error) {
  if (index >= context->input_count) {
    return fail(error, KPACK_INVALID_ARGUMENT, "there is no %s %0", "input", index);
  }
  return bind(*context, index, const_cast<void*>(data), size, error);
}

kpack_status kpack_bind_output(kpack_context* context, uint32_t index, void* data, size_t size,
                               kpack_error* error) {
  if (index >= context->output_count) {
    return fail(error, KPACK_INVALID_ARGUMENT, "there is no %s %0", "output", index);
  }
  return bind(*context, context->input_count + index, data, size, error);
}

kpack_status kpack_bind_arena(kpack_context* context, void* data, size_t size, kpack_error* error) {
  return bind_arena(*context, VariantField::arena_bytes, context->arena, data, size, error);
}

kpack_status kpack_bind_host_arena(kpack_context* context, void* data, size_t size,
                                   kpack_error* error) {
  return bind_arena(*context, VariantField::host_arena_bytes, context->host_arena, data, size,
                    error);
}
