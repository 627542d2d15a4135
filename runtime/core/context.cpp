// Laying out a context, and binding buffers to it.
#include "context.h"

#include "failure.h"

namespace kpack::core {
namespace {

KPACK_ONE_COPY_IF_FULL inline kpack_status check_size(kpack_error* error, const Buffer& buffer,
                                                      const char* subject, int64_t needed) {
  const size_t size = buffer.data != nullptr ? buffer.size : 0;
  if (needed >= 0 && size >= static_cast<uint64_t>(needed)) return KPACK_OK;
  return fail(error, KPACK_BUFFER_TOO_SMALL, "the buffer for \"%s\" has %0 bytes, but needs %1",
              subject, {static_cast<int64_t>(size), needed});
}

kpack_status check_buffer(const kpack_context& context, uint32_t number, const Buffer& buffer,
                          kpack_error* error) {
  const bool is_arena = number < first_input_buffer;
  const uint32_t tensor = number - first_input_buffer;
  const int field = number == arena_buffer                     ? VariantField::arena_bytes
                    : is_static_core || number == state_buffer ? VariantField::state_bytes
                                                               : VariantField::host_arena_bytes;
  const Size& size = is_arena ? context.variant.get<Size>(field) : context.tensors[tensor].bytes;
  // The state's size is a constant, and where it is absent its zeros are no slots.
  const int64_t needed = number == state_buffer ? size.bound : context.bound(size);
  if (can_grow && needed < 0 && context.grows) return KPACK_OK;  // The run will ask for it.
  const kpack_status status =
      check_size(error, buffer, number == state_buffer ? "state" : "arena", needed);
  // Binding is on the path of every launch, so the name is looked up only for an error.
  if (!is_static_core && status != KPACK_OK && error != nullptr && !is_arena)
    error->subject = context.name(tensor);
  return status;
}

kpack_status not_sized(kpack_error* error) {
  return fail(error, KPACK_SIZE_UNKNOWN, "no input shapes are set");
}

}  // namespace

KPACK_ONE_COPY uint32_t element_size(uint8_t dtype) {
  // By `kpack_dtype`.
  static constexpr uint8_t sizes[] = {1, 4, 1, 1, 2, 2, 4, 8, 1, 1, 2, 8, 4, 8, 1, 1, 2};
  static_assert(sizeof sizes == KPACK_BFLOAT16 + 1);
  return sizes[dtype];
}

size_t context_size(Table variant) {
  static_assert(sizeof(kpack_launch_task) >= sizeof(kpack_memcpy_task) &&
                sizeof(kpack_launch_task) >= sizeof(kpack_memset_task));
  uint32_t most_arguments = 0;
  for (const uint32_t& kernel : variant.vector<uint32_t>(VariantField::kernels)) {
    const uint32_t count = Table::at(&kernel).count(KernelField::arguments);
    if (count > most_arguments) most_arguments = count;
  }
  const size_t buffers = first_input_buffer + variant.count(VariantField::input_names) +
                         variant.count(VariantField::output_names);
  return sizeof(kpack_context) + buffers * sizeof(Buffer) +
         variant.get<uint32_t>(VariantField::slot_count) * sizeof(int64_t) +
         launch_size(most_arguments);
}

KPACK_ONE_COPY kpack_status find_edge(const kpack_context& context, kpack_role role,
                                      uint32_t& index, kpack_error* error) {
  const bool is_input = role == KPACK_INPUT;
  if (role > KPACK_OUTPUT || index >= (is_input ? context.input_count : context.output_count))
    return no_such(error, "tensor", index);
  if (!is_input) index += context.input_count;
  return KPACK_OK;
}

KPACK_ONE_COPY kpack_status bind(kpack_context& context, uint32_t number, Buffer buffer,
                                 kpack_error* error) {
  const bool is_arena = number < first_input_buffer;
  KPACK_TRY(check_alignment(error, buffer.data,
                            is_arena
                                ? context.variant.get<uint32_t>(VariantField::arena_alignment)
                                : element_size(context.tensors[number - first_input_buffer].dtype),
                            number == state_buffer ? "state"
                            : is_arena             ? "arena"
                                                   : "tensor"));
  // Sizes that have grown are the last run's. The next checks its own.
  if (context.sized && !(can_grow && context.grows))
    KPACK_TRY(check_buffer(context, number, buffer, error));
  context.buffers()[number] = buffer;
  return KPACK_OK;
}

kpack_status check_buffers(kpack_context& context, kpack_error* error) {
  if (context.checked) return KPACK_OK;
  if (!context.sized) return not_sized(error);
  for (uint32_t i = 0; i < first_input_buffer + context.input_count + context.output_count; ++i) {
    // Only a variant for a device has a host arena, and a static core takes none.
    if (i >= constants_buffer && i <= (is_static_core ? host_arena_buffer : slots_buffer)) continue;
    KPACK_TRY(check_buffer(context, i, context.buffers()[i], error));
  }
  if (!is_static_core && context.has_externals)
    KPACK_TRY(notify_externals(context, &kpack_external::resize, error));
  context.checked = true;
  return KPACK_OK;
}

}  // namespace kpack::core

using namespace kpack::core;

KPACK_ONE_COPY const char* kpack_context::name(uint32_t i) const {
  return i < input_count ? variant.string(VariantField::input_names, i)
                         : variant.string(VariantField::output_names, i - input_count);
}

kpack_status kpack_context_init(const kpack_variant* variant, void* memory, size_t size,
                                kpack_context** context, kpack_error* error) {
  KPACK_TRY(check_alignment(error, memory, alignof(kpack_context), "context"));
  KPACK_TRY(check_size(error, {static_cast<uint8_t*>(memory), size}, "context",
                       static_cast<int64_t>(variant->context_size)));
  __builtin_memset(memory, 0, variant->context_size);

  auto& self = *static_cast<kpack_context*>(memory);
  const Table table(variant->record);
  self.variant = table;
  self.tensors = table.vector<Tensor>(VariantField::tensors).data;
  self.kernels = table.vector<uint32_t>(VariantField::kernels).data;
  self.pack = variant->bytes;
  self.code = static_cast<const uint8_t*>(variant->code);
  self.on_device = !is_static_core && *table.string(VariantField::soc) != 0;
  for (uint32_t i = 0; i < variant->kernel_count && !is_static_core; ++i)
    self.has_externals |= self.kernel(i).get<uint8_t>(KernelField::kind) == KPACK_KERNEL_EXTERNAL;
  self.input_count = variant->input_count;
  self.output_count = variant->output_count;
  self.slots = reinterpret_cast<int64_t*>(self.buffers() + first_input_buffer + self.input_count +
                                          self.output_count);
  self.buffers()[slots_buffer] = {reinterpret_cast<uint8_t*>(self.slots),
                                  table.get<uint32_t>(VariantField::slot_count) * sizeof(int64_t)};
  const Segment& constants =
      segments_of(self.pack)[table.get<uint32_t>(VariantField::constants_segment)];
  self.buffers()[constants_buffer] = {const_cast<uint8_t*>(self.pack) + constants.offset,
                                      static_cast<size_t>(constants.size)};
  clear_slots(self);
  if (is_static_core || table.count(VariantField::symbols) == 0)
    KPACK_TRY(infer_sizes(self, error));
  *context = &self;
  return KPACK_OK;
}

kpack_status kpack_bind_input(kpack_context* context, uint32_t index, const void* data, size_t size,
                              kpack_error* error) {
  if (index >= context->input_count) return no_such(error, "input", index);
  return bind(*context, first_input_buffer + index,
              {static_cast<uint8_t*>(const_cast<void*>(data)), size}, error);
}

kpack_status kpack_bind_output(kpack_context* context, uint32_t index, void* data, size_t size,
                               kpack_error* error) {
  if (index >= context->output_count) return no_such(error, "output", index);
  return bind(*context, first_input_buffer + context->input_count + index,
              {static_cast<uint8_t*>(data), size}, error);
}

kpack_status kpack_bind_arena(kpack_context* context, void* data, size_t size, kpack_error* error) {
  KPACK_TRY(bind(*context, arena_buffer, {static_cast<uint8_t*>(data), size}, error));
  context->regions = nullptr;
  return KPACK_OK;
}

kpack_status kpack_bind_shared(kpack_context* context, kpack_role role, uint32_t index, void** data,
                               kpack_error* error) {
  KPACK_TRY(find_edge(*context, role, index, error));
  const auto shared = context->variant.vector<uint32_t>(VariantField::shared_tensors);
  if (index >= shared.size)
    return fail(error, KPACK_NOT_FOUND, "the entry was compiled without --share-io");
  if (!context->sized) return not_sized(error);
  const Tensor& place = context->tensors[shared[index]];
  KPACK_TRY(check_buffer(*context, arena_buffer, context->buffers()[arena_buffer], error));
  Buffer found;
  if (!locate(*context, place, static_cast<uint64_t>(context->bound(place.offset)),
              static_cast<uint64_t>(context->bound(place.bytes)), found))
    return outside(error);
  *data = found.data;
  return bind(*context, first_input_buffer + index, found, error);
}

void kpack_set_seed(kpack_context* context, uint32_t seed) {
  const uint32_t slot = context->variant.get<uint32_t>(VariantField::seed_slot) - 1;
  if (slot < context->buffers()[slots_buffer].size / sizeof(int64_t))
    context->slots[slot] = static_cast<int32_t>(~seed);
}
