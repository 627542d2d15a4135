#include "runtime/host/stacks.h"

#include "runtime/core/failure.h"
#include "runtime/host/system.h"

kpack_status kpack_check_stack(const kpack_variant* variant, kpack_error* error) {
  const size_t needed = variant->stack_bytes + kpack::stack_margin;
  const size_t room = kpack::system::stack_room();
  if (room >= needed) return KPACK_OK;
  return kpack::core::fail(error, KPACK_BUFFER_TOO_SMALL,
                           "this thread has %0 bytes of stack left, but the entry needs %1",
                           nullptr, room, needed);
}
