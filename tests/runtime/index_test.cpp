// Holds the core's hand-written view of the index to the schema.
#include "runtime/core/index.h"

#include <bit>

#include "kpack/tasks.h"
#include "schema/pack_generated.h"
#include "tests/catch.h"

namespace kpack::test {
namespace {

/// Whether the fields are numbered 0, 1, 2... in the schema, and `last` is the last of them.
bool in_order(std::initializer_list<int> vtable_offsets, int last) {
  int field = 0;
  for (const int offset : vtable_offsets) {
    if (offset != 4 + 2 * field++) return false;
  }
  return field == last + 1;
}

template <typename Table>
Table& add(std::vector<std::unique_ptr<Table>>& tables) {
  return *tables.emplace_back(std::make_unique<Table>());
}

template <typename... Fields>
void fill(Fields&... fields) {
  (fields.resize(1), ...);
}

template <typename... Fields>
void make(std::unique_ptr<Fields>&... fields) {
  ((fields = std::make_unique<Fields>()), ...);
}

schema::IndexT index_with_every_field() {
  schema::IndexT index;
  auto& entry = add(index.entries);
  auto& v = add(entry.variants);
  auto& kernel = add(v.kernels);
  make(entry.op, v.arena_bytes, v.host_arena_bytes, kernel.block_dim, kernel.operations, kernel.op,
       kernel.tbe);
  fill(index.segments, entry.name, v.target, v.input_names, v.output_names, v.tensors, v.dims,
       add(v.symbols).name, v.instructions, add(v.guards).message, v.steps, v.phases, v.soc);
  fill(kernel.name, kernel.arguments, kernel.constant_offsets, kernel.failures, kernel.cleans);
  auto& property = add(entry.metadata);
  fill(property.key, property.value);
  make(v.state_bytes);
  auto& part = add(v.state_parts);
  fill(part.name, part.first, add(v.regions).name);
  auto& tbe = *kernel.tbe;
  fill(tbe.sha256, tbe.function, tbe.keys, tbe.functions, tbe.null_slots, tbe.tiling,
       tbe.parameters, tbe.file_name, tbe.metadata, tbe.scalars);
  fill(add(kernel.op->attributes).strings);  // The deepest field.
  auto& input = add(entry.op->inputs);
  auto& attribute = add(entry.op->attributes);
  fill(entry.op->type, input.format, input.low, input.high, input.value, add(entry.op->outputs).low,
       attribute.name, attribute.integers, attribute.reals, attribute.strings);
  return index;
}

}  // namespace

TEST_CASE("the core numbers the fields of tables as the schema does") {
  using namespace schema;
  using V = Variant;
  CHECK(in_order({Index::VT_SEGMENTS, Index::VT_ENTRIES}, core::IndexField::entries));
  CHECK(in_order({Entry::VT_NAME, Entry::VT_VARIANTS, Entry::VT_OP, Entry::VT_METADATA},
                 core::EntryField::metadata));
  CHECK(in_order({Property::VT_KEY, Property::VT_VALUE}, core::PropertyField::value));
  CHECK(in_order({Op::VT_TYPE, Op::VT_INPUTS, Op::VT_OUTPUTS, Op::VT_ATTRIBUTES},
                 core::OpField::attributes));
  CHECK(in_order(
      {Attribute::VT_NAME, Attribute::VT_INTEGERS, Attribute::VT_REALS, Attribute::VT_STRINGS},
      core::AttributeField::strings));
  using D = Description;
  CHECK(in_order({D::VT_DTYPE, D::VT_FORMAT, D::VT_LOW, D::VT_HIGH, D::VT_IS_CONSTANT, D::VT_VALUE},
                 core::DescriptionField::value));
  using T = TbeKernel;
  CHECK(in_order({T::VT_SEGMENT, T::VT_SHA256, T::VT_MAGIC, T::VT_FUNCTION, T::VT_KEYS,
                  T::VT_FUNCTIONS, T::VT_SYNCHRONISES, T::VT_NULL_SLOTS, T::VT_TILING_CAPACITY,
                  T::VT_TILING, T::VT_TILED_AT_RUN_TIME, T::VT_PARAMETERS, T::VT_FILE_NAME,
                  T::VT_METADATA, T::VT_TAKES_OVERFLOW_STATUS, T::VT_SCALARS},
                 core::TbeField::scalars));
  CHECK(in_order({Quantization::VT_SCALES, Quantization::VT_ZERO_POINTS, Quantization::VT_AXIS},
                 core::QuantizationField::axis));
  CHECK(in_order({Region::VT_NAME, Region::VT_OFFSET, Region::VT_BYTES}, core::RegionField::bytes));
  using P = StatePart;
  CHECK(in_order({P::VT_NAME, P::VT_OFFSET, P::VT_BYTES, P::VT_FIRST, P::VT_IS_LENGTH},
                 core::StatePartField::is_length));
  CHECK(in_order({Symbol::VT_NAME, Symbol::VT_LOW, Symbol::VT_HIGH}, core::SymbolField::high));
  CHECK(in_order({Guard::VT_MESSAGE, Guard::VT_FIRST, Guard::VT_SECOND}, core::GuardField::second));
  CHECK(in_order({Kernel::VT_NAME, Kernel::VT_CODE_OFFSET, Kernel::VT_BLOCK_DIM,
                  Kernel::VT_ARGUMENTS, Kernel::VT_INPUT_COUNT, Kernel::VT_OUTPUT_COUNT,
                  Kernel::VT_CONSTANT_OFFSETS, Kernel::VT_FAILURES, Kernel::VT_OPERATIONS,
                  Kernel::VT_KIND, Kernel::VT_CLEANS, Kernel::VT_OP, Kernel::VT_TBE},
                 core::KernelField::tbe));
  CHECK(in_order({V::VT_TARGET,
                  V::VT_ARCHITECTURE,
                  V::VT_FEATURES,
                  V::VT_CODE_SEGMENT,
                  V::VT_CONSTANTS_SEGMENT,
                  V::VT_INPUT_NAMES,
                  V::VT_OUTPUT_NAMES,
                  V::VT_TENSORS,
                  V::VT_DIMS,
                  V::VT_SYMBOLS,
                  V::VT_SLOT_COUNT,
                  V::VT_INSTRUCTIONS,
                  V::VT_RESIZE_COUNT,
                  V::VT_GUARDS,
                  V::VT_KERNELS,
                  V::VT_STEPS,
                  V::VT_PHASES,
                  V::VT_STREAM_COUNT,
                  V::VT_EVENT_COUNT,
                  V::VT_ARENA_BYTES,
                  V::VT_ARENA_ALIGNMENT,
                  V::VT_STACK_BYTES,
                  V::VT_SOC,
                  V::VT_HOST_ARENA_BYTES,
                  V::VT_SEED_SLOT,
                  V::VT_QUANTIZATIONS,
                  V::VT_SHARED_TENSORS,
                  V::VT_STATE_BYTES,
                  V::VT_STATE_PARTS,
                  V::VT_REGIONS},
                 core::VariantField::regions));
}

TEST_CASE("the core lays out structs as the schema does") {
  const auto segment =
      std::bit_cast<core::Segment>(schema::Segment(1, 2, 3, schema::SegmentKind::constants));
  CHECK(std::tuple(segment.offset, segment.size, segment.checksum, segment.kind) ==
        std::tuple(1U, 2U, 3U, core::Segment::constants));
  const auto tensor = std::bit_cast<core::Tensor>(
      schema::Tensor({1, 2, 3}, {4, 5, 6}, 7, 8, 9, schema::Space::slots, 10));
  CHECK(std::tuple(tensor.offset.bound, tensor.offset.capacity, tensor.bytes.actual,
                   tensor.first_dim, tensor.rank, tensor.dtype, tensor.space,
                   tensor.index) == std::tuple(1, 2, 6, 7U, 8, 9, core::Tensor::slots, 10U));
  const auto instruction =
      std::bit_cast<core::Instruction>(schema::Instruction(schema::Opcode::check, 1, 2, 3));
  CHECK(std::tuple(instruction.opcode, instruction.target, instruction.left, instruction.right) ==
        std::tuple(core::Instruction::check, 1U, 2U, 3U));
  const auto step = std::bit_cast<core::Step>(schema::Step(schema::StepKind::event_wait, 1, 2, 3));
  CHECK(std::tuple(step.kind, step.stream, step.first, step.second) ==
        std::tuple(KPACK_TASK_EVENT_WAIT, 1, 2U, 3U));
  const auto phase = std::bit_cast<core::Phase>(schema::Phase(1, 2, 3, 4, 5, 6, 7));
  CHECK(std::tuple(phase.first_instruction, phase.instruction_count, phase.first_step,
                   phase.step_count, phase.condition, phase.next,
                   phase.otherwise) == std::tuple(1U, 2U, 3U, 4U, 5, 6U, 7U));
}

TEST_CASE("the core takes an index as well formed only if flatbuffers does") {
  flatbuffers::FlatBufferBuilder builder;
  const schema::IndexT full = index_with_every_field();
  builder.ForceDefaults(true);
  builder.Finish(schema::Index::Pack(builder, &full));
  const uint32_t size = builder.GetSize();
  uint8_t* bytes = builder.GetBufferPointer();
  REQUIRE(core::is_well_formed(bytes, size));

  for (uint32_t bit = 0; bit < 8 * size; ++bit) {
    bytes[bit / 8] ^= 1 << bit % 8;
    if (core::is_well_formed(bytes, size) &&
        !flatbuffers::Verifier(bytes, size).VerifyBuffer<schema::Index>(nullptr))
      FAIL("a change to bit " << bit << " passed");
    bytes[bit / 8] ^= 1 << bit % 8;
  }
}

TEST_CASE("an index whose tables are shared many times over is refused") {
  flatbuffers::FlatBufferBuilder builder;
  const auto repeated = [&](auto table) { return builder.CreateVector(std::vector(1000, table)); };
  const auto variants = repeated(schema::CreateVariant(builder));
  builder.Finish(
      schema::CreateIndex(builder, 0, repeated(schema::CreateEntry(builder, 0, variants))));
  CHECK_FALSE(core::is_well_formed(builder.GetBufferPointer(), builder.GetSize()));
}

TEST_CASE("the checksum is XXH32") {
  const auto of = [](std::string_view text) { return schema::checksum(text.data(), text.size()); };
  CHECK(of("") == 0x02cc5d05);
  CHECK(of("Nobody inspects the spammish repetition") == 0xe2293b2f);
}

}  // namespace kpack::test
