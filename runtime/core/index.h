// schema/pack.fbs as the core reads it: its structs, and the field numbers of its tables.
// tests/runtime/index_test.cpp holds the two together.
#pragma once

#include "build_options.h"
#include "file_header.h"
#include "flatbuffer.h"

namespace kpack::core {

// Only a host can find more memory during a run. A microcontroller refuses a plan that asks for it,
// and so needs none of that code.
#if __STDC_HOSTED__ || UINTPTR_MAX > UINT32_MAX || defined(__ARM_ARCH_7A__)
#define KPACK_CAN_GROW (!KPACK_STATIC_SHAPES)
#else
#define KPACK_CAN_GROW 0
#endif
inline constexpr bool can_grow = KPACK_CAN_GROW;

struct Segment {
  enum Kind : uint32_t { code, constants, vendor };
  uint64_t offset;
  uint64_t size;
  uint32_t checksum;
  Kind kind;
};

struct Size {
  int64_t bound;
  int32_t capacity;
  int32_t actual;
};

struct Tensor {
  enum Space : uint8_t { input, output, arena, constants, slots, host_arena, state };
  Size offset;
  Size bytes;
  uint32_t first_dim;
  uint8_t rank;
  uint8_t dtype;
  Space space;
  uint32_t index;
};

struct Instruction {
  enum Opcode : uint32_t { constant, add, multiply, divide, minimum, maximum, check, grow };
  Opcode opcode;
  uint32_t target;
  uint32_t left;
  uint32_t right;
};

struct Step {
  uint16_t kind;  ///< A `kpack_task_kind`.
  uint16_t stream;
  uint32_t first;
  uint32_t second;
};

struct Phase {
  uint32_t first_instruction;
  uint32_t instruction_count;
  uint32_t first_step;
  uint32_t step_count;
  int32_t condition;
  uint32_t next;
  uint32_t otherwise;
};

struct Clean {
  uint32_t argument;
  uint32_t pattern;
};

struct AttributeField {
  enum : uint8_t { name, integers, reals, strings };
};

struct DescriptionField {
  enum : uint8_t { dtype, format, low, high, is_constant, value };
};

struct OpField {
  enum : uint8_t { type, inputs, outputs, attributes };
};

struct TbeField {
  enum : uint8_t {
    segment,
    sha256,
    magic,
    function,
    keys,
    functions,
    synchronises,
    null_slots,
    tiling_capacity,
    tiling,
    tiled_at_run_time,
    parameters,
    file_name,
    metadata,
    takes_overflow_status,
    scalars,
  };
};

struct IndexField {
  enum : uint8_t { segments, entries };
};

struct EntryField {
  enum : uint8_t { name, variants, op, metadata };
};

struct PropertyField {
  enum : uint8_t { key, value };
};

struct SymbolField {
  enum : uint8_t { name, low, high };
};

struct GuardField {
  enum : uint8_t { message, first, second };
};

struct QuantizationField {
  enum : uint8_t { scales, zero_points, axis };
};

struct StatePartField {
  enum : uint8_t { name, offset, bytes, first, is_length };
};

struct RegionField {
  enum : uint8_t { name, offset, bytes };
};

struct KernelField {
  enum : uint8_t {
    name,
    code_offset,
    block_dim,
    arguments,
    input_count,
    output_count,
    constant_offsets,
    failures,
    operations,
    kind,
    cleans,
    op,
    tbe,
  };
};

struct VariantField {
  enum : uint8_t {
    target,
    architecture,
    features,
    code_segment,
    constants_segment,
    input_names,
    output_names,
    tensors,
    dims,
    symbols,
    slot_count,
    instructions,
    resize_count,
    guards,
    kernels,
    steps,
    phases,
    stream_count,
    event_count,
    arena_bytes,
    arena_alignment,
    stack_bytes,
    soc,
    host_arena_bytes,
    seed_slot,
    quantizations,
    shared_tensors,
    state_bytes,
    state_parts,
    regions,
  };
};

inline const schema::FileHeader& header_of(const uint8_t* pack) {
  return *reinterpret_cast<const schema::FileHeader*>(pack);
}

inline Table index_of(const uint8_t* pack) { return Table::at(pack + sizeof(schema::FileHeader)); }

KPACK_ONE_COPY inline Span<Segment> segments_of(const uint8_t* pack) {
  return index_of(pack).vector<Segment>(IndexField::segments);
}

/// Whether every field above is aligned and lies inside the index, which is aligned to 8. Nothing
/// may read the index before this has passed.
bool is_well_formed(const uint8_t* index, uint32_t size);

/// Whether every kind in a variant is known, and every number that selects a slot, tensor, kernel
/// or segment is in range. The rest of the core relies on it. A static core checks only the kinds.
bool is_consistent(Table variant, Span<Segment> segments);

}  // namespace kpack::core
