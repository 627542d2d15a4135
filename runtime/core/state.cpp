// The memory that an entry keeps from run to run. Runs read and advance it by their own tasks, so
// all that is here is what the caller does between them.
#include "context.h"
#include "failure.h"

namespace kpack::core {
namespace {

KPACK_ONE_COPY size_t state_size(Table variant) {
  return static_cast<size_t>(variant.get<Size>(VariantField::state_bytes).bound);
}

KPACK_ONE_COPY kpack_status check_state(const kpack_context& context, const Buffer& state,
                                        kpack_error* error) {
  const size_t size = state.data != nullptr ? state.size : 0;
  const size_t needed = state_size(context.variant);
  if (size >= needed) return KPACK_OK;
  return fail(error, KPACK_BUFFER_TOO_SMALL, "the buffer for \"%s\" has %0 bytes, but needs %1",
              "state", size, needed);
}

KPACK_ONE_COPY kpack_status locate(const kpack_context& context, Table part, Buffer& found,
                                   kpack_error* error) {
  const Buffer& state = context.buffers()[state_buffer];
  KPACK_TRY(check_state(context, state, error));
  const auto& offset = part.get<uint64_t>(StatePartField::offset);
  const auto& bytes = part.get<uint64_t>(StatePartField::bytes);
  if (state.data == nullptr || offset > state.size || bytes > state.size - offset)
    return outside(error);
  found = {state.data + offset, static_cast<size_t>(bytes)};
  return KPACK_OK;
}

/// Lowers each length to `limit`, and gives the greatest that there was.
KPACK_ONE_COPY kpack_status limit_lengths(const kpack_context& context, int64_t limit,
                                          int64_t& greatest, kpack_error* error) {
  greatest = -1;
  for (const uint32_t& offset : context.variant.vector<uint32_t>(VariantField::state_parts)) {
    const Table part = Table::at(&offset);
    if (part.get<uint8_t>(StatePartField::is_length) == 0) continue;
    Buffer place;
    KPACK_TRY(locate(context, part, place, error));
    int64_t length = 0;
    if (place.size != sizeof length) return outside(error);
    __builtin_memcpy(&length, place.data, sizeof length);
    if (length > greatest) greatest = length;
    if (length > limit) __builtin_memcpy(place.data, &limit, sizeof limit);
  }
  return greatest >= 0 ? KPACK_OK : fail(error, KPACK_NOT_FOUND, "no dim of the state grows");
}

}  // namespace
}  // namespace kpack::core

using namespace kpack::core;

size_t kpack_state_size(const kpack_variant* variant) { return state_size(Table(variant->record)); }

kpack_status kpack_bind_state(kpack_context* context, void* data, size_t size, kpack_error* error) {
  const Buffer state = {static_cast<uint8_t*>(data), size};
  KPACK_TRY(check_state(*context, state, error));
  return bind(*context, state_buffer, state, error);
}

kpack_status kpack_reset_state(kpack_context* context, kpack_error* error) {
  for (const uint32_t& offset : context->variant.vector<uint32_t>(VariantField::state_parts)) {
    const Table part = Table::at(&offset);
    Buffer place;
    KPACK_TRY(locate(*context, part, place, error));
    const auto first = part.vector<uint8_t>(StatePartField::first);
    for (size_t i = 0; i < place.size && first.size > 0; ++i)
      place.data[i] = i < first.size ? first.data[i] : place.data[i - first.size];
  }
  return KPACK_OK;
}

kpack_status kpack_state_length(const kpack_context* context, int64_t* length, kpack_error* error) {
  return limit_lengths(*context, INT64_MAX, *length, error);
}

kpack_status kpack_cut_state(kpack_context* context, int64_t length, kpack_error* error) {
  int64_t present = 0;
  KPACK_TRY(kpack_state_length(context, &present, error));
  if (length < 0 || length > present) {
    return fail(error, KPACK_INVALID_ARGUMENT, "cannot cut a state of length %0 to %1", nullptr,
                {present, length, 0});
  }
  return limit_lengths(*context, length, present, error);
}
