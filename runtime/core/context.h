#pragma once

#include "kpack/external.h"
#include "runtime/core/index.h"

namespace kpack::core {

struct Buffer {
  uint8_t* data;
  size_t size;
};

}  // namespace kpack::core

/// In the caller's memory it is followed by what `slots`, `task` and `buffers` point to.
struct alignas(8) kpack_context {
  kpack::core::Table variant;
  kpack::core::Span<kpack::core::Tensor> tensors;
  const uint8_t* pack;
  const uint8_t* code;
  kpack::core::Buffer constants;
  kpack::core::Buffer arena;
  kpack::core::Buffer host_arena;
  kpack::core::Span<kpack_external> externals;
  kpack::core::Buffer* buffers;     ///< The inputs, then the outputs.
  int64_t* slots;                   ///< -1 where a value is not known yet.
  kpack_task* task;                 ///< Room for the largest task, for `kpack_run`.
  const kpack::core::Phase* phase;  ///< Null outside a run.
  uint32_t input_count;
  uint32_t output_count;
  uint32_t slot_count;
  bool on_device;
  bool sized;    ///< The input shapes are known.
  bool checked;  ///< The buffers have been checked against the present sizes.

  int64_t actual(const kpack::core::Size& size) const {
    return size.actual < 0 ? size.bound : slots[size.actual];
  }
  int64_t bound(const kpack::core::Size& size) const {
    return size.capacity < 0 || !sized ? size.bound : slots[size.capacity];
  }
  kpack::core::Table kernel(uint32_t i) const {
    return variant.table(kpack::core::VariantField::kernels, i);
  }

  /// The name of input or output `i`, counting through both.
  const char* name(uint32_t i) const;
};

namespace kpack::core {

size_t context_size(const Table& variant);

constexpr size_t round_to_8(size_t bytes) { return (bytes + 7) / 8 * 8; }
constexpr size_t launch_size(size_t addresses) {
  return round_to_8(sizeof(kpack_launch_task) + addresses * sizeof(void*));
}

kpack_status check_alignment(const void* address, uint32_t alignment, const char* subject,
                             kpack_error* error);

/// Whether every buffer is bound and large enough for the present shapes.
kpack_status check_buffers(kpack_context& context, kpack_error* error);

/// The implementation of an external kernel, or an error that names its op.
kpack_status find_external(const kpack_context& context, uint32_t kernel,
                           const kpack_external*& found, kpack_error* error);

/// Calls `prepare` or `resize` for each external kernel.
kpack_status notify_externals(const kpack_context& context,
                              kpack_external_hook kpack_external::* hook, kpack_error* error);

uint32_t element_size(uint8_t dtype);

/// Runs part of the dim program.
kpack_status run_instructions(kpack_context& context, uint32_t first, uint32_t count,
                              kpack_error* error);

}  // namespace kpack::core
