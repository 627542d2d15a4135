#pragma once

#include "index.h"
#include "kpack/external.h"

namespace kpack::core {

struct Buffer {
  uint8_t* data;
  size_t size;
};

/// A context numbers its buffers. The entry's inputs, then its outputs, follow these.
enum BufferNumber : uint8_t {
  arena_buffer,
  constants_buffer,
  slots_buffer,
  host_arena_buffer,
  state_buffer,
  first_input_buffer,
};
static_assert(Tensor::state - Tensor::arena == state_buffer, "in the order of `Space`");

}  // namespace kpack::core

/// In the caller's memory it is followed by its buffers, its slots and room for one task.
struct alignas(8) kpack_context {
  bool sized;    ///< The input shapes are known.
  bool checked;  ///< The buffers have been checked against the present sizes.
  bool on_device;
  bool has_externals : 1;
  bool grows : 1;   ///< Runs decide the sizes of some buffers.
  bool paused : 1;  ///< The present phase waits for larger buffers.
  uint32_t input_count;
  uint32_t output_count;
  kpack::core::Table variant;
  const kpack::core::Tensor* tensors;
  const uint32_t* kernels;  ///< The offsets of their tables.
  const uint8_t* pack;
  const uint8_t* code;
  kpack::core::Span<kpack_external> externals;
  const kpack_region* regions;      ///< Null while the arena is in one piece.
  int64_t* slots;                   ///< -1 where a value is not known yet.
  const kpack::core::Phase* phase;  ///< Null outside a run.

  kpack::core::Buffer* buffers() { return reinterpret_cast<kpack::core::Buffer*>(this + 1); }
  const kpack::core::Buffer* buffers() const {
    return reinterpret_cast<const kpack::core::Buffer*>(this + 1);
  }

  const int64_t& actual(const kpack::core::Size& size) const {
    return size.actual < 0 ? size.bound : slots[size.actual];
  }
  /// In a static core no capacity depends on anything.
  KPACK_ONE_COPY_IF_FULL int64_t bound(const kpack::core::Size& size) const {
    return kpack::core::is_static_core || size.capacity < 0 || !sized ? size.bound
                                                                      : slots[size.capacity];
  }
  /// -1 if it is not known.
  int64_t value_of(const kpack::core::Size& size, kpack_sizing sizing) const {
    if (sizing == KPACK_BOUND) return bound(size);
    return size.actual < 0 || sized ? actual(size) : -1;
  }
  /// `i` must be in range.
  KPACK_ONE_COPY_IF_FULL kpack::core::Table kernel(uint32_t i) const {
    return kpack::core::Table::at(&kernels[i]);
  }

  /// The name of input or output `i`, counting through both.
  const char* name(uint32_t i) const;
};

namespace kpack::core {

constexpr size_t round_to_8(size_t bytes) { return (bytes + 7) / 8 * 8; }
constexpr size_t launch_size(size_t addresses) {
  return round_to_8(sizeof(kpack_launch_task) + addresses * sizeof(void*));
}

/// A null `name` means the only entry.
kpack_status find_entry(Table index, const char* name, Table& entry, kpack_error* error);

/// `kpack_select` among the variants for a SoC or, if that is empty, for the CPU alone.
kpack_status select(const kpack_pack& pack, const char* entry, const char* soc,
                    const kpack_cpu& cpu, kpack_variant& variant, kpack_error* error);

size_t context_size(Table variant);
uint32_t element_size(uint8_t dtype);

/// The number of an input or output among the variant's tensors.
kpack_status find_edge(const kpack_context& context, kpack_role role, uint32_t& index,
                       kpack_error* error);

kpack_status bind(kpack_context& context, uint32_t number, Buffer buffer, kpack_error* error);

/// Finds some bytes of a tensor's space. False if they do not lie inside the buffer for that.
inline bool locate(const kpack_context& context, const Tensor& tensor, uint64_t offset,
                   uint64_t bytes, Buffer& found) {
  uint32_t number = tensor.space - Tensor::arena;
  if (tensor.space < Tensor::arena)
    number = first_input_buffer + (tensor.space == Tensor::output ? context.input_count : 0) +
             tensor.index;
  Buffer buffer = context.buffers()[number];
  if (number == arena_buffer && context.regions != nullptr) {
    const kpack_region& region = context.regions[tensor.index];
    buffer = {static_cast<uint8_t*>(region.data), region.size};
    offset -= region.start;
  }
  if (offset > buffer.size || bytes > buffer.size - static_cast<size_t>(offset)) return false;
  found = {buffer.data + offset, static_cast<size_t>(bytes)};
  return true;
}

/// Whether every buffer is bound and large enough for the present shapes.
kpack_status check_buffers(kpack_context& context, kpack_error* error);

/// `kpack_arena_size` for the arena whose size is this field of the variant.
kpack_status arena_size(const kpack_context& context, kpack_sizing sizing, int64_t& bytes,
                        kpack_error* error, int field);

/// Forgets every dim and size.
void clear_slots(kpack_context& context);

/// Works out every size that the symbolic dims decide, once those are in their slots.
kpack_status infer_sizes(kpack_context& context, kpack_error* error);

/// Forgets the memory that the last run came to need.
inline kpack_status forget_growth(kpack_context& context, kpack_error* error) {
  return can_grow && context.grows && context.sized ? infer_sizes(context, error) : KPACK_OK;
}

/// Runs part of the dim program.
kpack_status run_instructions(kpack_context& context, uint32_t first, uint32_t count,
                              kpack_error* error);

/// Fills in what a launch record has besides its `task`, its addresses and their count.
void describe_launch(const kpack_context& context, uint32_t index, Table kernel,
                     kpack_launch_task& launch);

#ifdef _WIN32

/// The record that the core made a kernel's arguments from: its addresses follow it.
inline const kpack_launch_task& launch_of(const kpack_kernel_args& args) {
  return reinterpret_cast<const kpack_launch_task*>(args.addresses)[-1];
}

/// One pack serves every system, so its kernels follow the System V calling convention and do not
/// probe their stack. This ordinary function stands for each of them, and sees to both on whichever
/// thread an executor calls it. The host layer defines it.
int32_t enter_kernel(const kpack_kernel_args* args);

/// What to call for a launch, and the kernel that such a call reaches.
inline kpack_kernel_fn entry_of(const kpack_launch_task&) { return enter_kernel; }
inline kpack_kernel_fn kernel_behind(kpack_kernel_fn entry, const kpack_kernel_args& args) {
  return entry == enter_kernel ? launch_of(args).function : entry;
}

#else

inline kpack_kernel_fn entry_of(const kpack_launch_task& launch) { return launch.function; }
inline kpack_kernel_fn kernel_behind(kpack_kernel_fn entry, const kpack_kernel_args&) {
  return entry;
}

#endif

KPACK_ONE_COPY_IF_FULL inline uint8_t is_on_device(const kpack_context& context, uint32_t tensor) {
  return !is_static_core && context.on_device && context.tensors[tensor].space <= Tensor::arena ? 1
                                                                                                : 0;
}

/// The implementation of an external kernel. If there is none, `error` names its op.
const kpack_external* find_external(const kpack_context& context, Table kernel, kpack_error* error);

/// Calls `prepare` or `resize` for each external kernel.
kpack_status notify_externals(const kpack_context& context,
                              kpack_external_hook kpack_external::* hook, kpack_error* error);

/// The error for a kernel, or a hook of one, that returned `result`.
[[gnu::cold]] kpack_status kernel_failure(kpack_error* error, Table kernel, int32_t result);

}  // namespace kpack::core
