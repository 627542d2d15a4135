#include "compiler/passes/plan/describe_variant.h"

#include <algorithm>

#include "compiler/ir/evaluate.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/plan/place_state.h"
#include "compiler/passes/plan/plan_arena.h"
#include "packer/prebuilt_kernel.h"
#include "packer/support/error.h"

namespace kpack {
namespace {

using schema::Space;
using schema::StepKind;

uint32_t to_u32(size_t count) { return static_cast<uint32_t>(count); }

std::vector<Var> symbols_of(const Graph& graph) {
  VarSet symbols;
  for (const Tensor& input : graph.inputs) symbols.add(input->dims);
  return symbols.list();
}

class VariantWriter {
 public:
  VariantWriter(const Entry& entry, Plan& plan, const Pools& pools)
      : entry_(entry),
        plan_(plan),
        code_(pools.code),
        constants_(pools.constants),
        program_(symbols_of(entry.graph)) {}

  UnlinkedVariant write(std::optional<int64_t> max_arena) {
    write_signature();
    check_growth(max_arena.has_value());
    if (entry_.seed) variant_.seed_slot = to_u32(program_.slot_of(entry_.seed) + 1);
    for (const Guard& guard : plan_.guards) program_.check(guard);
    arena_ = plan_arena(plan_, Space::arena, program_);
    host_arena_ = plan_arena(plan_, Space::host_arena, program_);
    variant_.host_arena_bytes =
        std::make_unique<schema::Size>(DimProgram::size_of(host_arena_.bytes, host_arena_.bytes));
    if (max_arena) check_arena(*max_arena);
    for (const Buffer& buffer : plan_.buffers)
      check_addressable(buffer.origin.text, buffer.bytes().range().low);
    check_addressable("the arena", arena_.bytes.range.low);
    if (plan_.epoch_count > 1) prepare_growth();
    variant_.arena_bytes =
        std::make_unique<schema::Size>(DimProgram::size_of(arena_.bytes, arena_.bytes));
    variant_.arena_alignment = arena_alignment;
    write_regions();
    variant_.stream_count = to_u32(plan_.stream_count);
    variant_.event_count = to_u32(plan_.event_count);
    for (size_t i = 0; i < plan_.input_count + plan_.output_count; ++i) record_of(i);
    if (!entry_.state.empty()) write_state();
    for (Phase& phase : plan_.phases) write_phase(phase);
    // The last phase is never skipped, so it leaves the shapes of the outputs behind.
    for (size_t i = 0; i < plan_.output_count; ++i) use(plan_.input_count + i);
    for (const size_t buffer : plan_.shared) variant_.shared_tensors.push_back(record_of(buffer));
    program_.finish(variant_);
    return {std::move(variant_), std::move(functions_)};
  }

 private:
  void write_signature() {
    variant_.target = code_.target().name;
    variant_.input_names = entry_.input_names;
    variant_.output_names = entry_.output_names;
    for (const Var& symbol : symbols_of(entry_.graph)) {
      auto& record = *variant_.symbols.emplace_back(std::make_unique<schema::SymbolT>());
      record.name = symbol->name;
      record.low = symbol->range.low;
      record.high = symbol->has_high() ? symbol->range.high : -1;
    }
    if (entry_.quantizations.empty()) return;
    for (size_t i = 0; i < plan_.input_count + plan_.output_count; ++i)
      variant_.quantizations.push_back(std::make_unique<schema::QuantizationT>());
    for (const auto& [i, record] : entry_.quantizations) *variant_.quantizations[i] = *record;
  }

  void write_state() {
    describe_state(entry_.state, plan_, code_.target(), variant_);
    check_addressable("the state", variant_.state_bytes->bound());
    // Even if no task touches the state, a runtime that knows of none must refuse the variant.
    record_of(plan_.input_count + plan_.output_count);
  }

  void check_growth(bool limits_arena) const {
    const Target& target = code_.target();
    const bool has_fixed_memory = target.has_little_memory || target.accelerator;
    if (plan_.growing_dims.empty() || !(has_fixed_memory || limits_arena)) return;
    std::string flags;
    for (const Var& dim : plan_.growing_dims) {
      const std::string flag = fmt::format(" --dim {}=0..N", shell_word(dim->name));
      if (flags.find(flag) == std::string::npos) flags += flag;
    }
    throw Error("values decide the size of a tensor, and {} needs a bound on it\n  give one with{}",
                has_fixed_memory ? target.name : budget_flag(), flags);
  }

  /// The capacities that a run decides become variables. A run starts with the arena of the first
  /// epoch, and with no buffer for an output whose size is not known.
  void prepare_growth() {
    const DimProgram::Value first =
        std::exchange(arena_.bytes, program_.variable({0, Interval::infinity}));
    program_.store(arena_.bytes, first);
    for (const Phase& phase : plan_.phases) {
      for (const size_t output : phase.sized_outputs) {
        output_bytes_[output] = program_.variable({0, Interval::infinity});
        program_.store(output_bytes_[output], program_.value_of(-1));
      }
    }
    program_.grow();
  }

  void write_growth(const Phase& phase, const Epoch& epoch) {
    for (const auto& [offset, value] : epoch.offsets) program_.store(offset, value);
    program_.store(arena_.bytes,
                   program_.combine(schema::Opcode::maximum, arena_.bytes, epoch.bytes));
    for (const size_t output : phase.sized_outputs) {
      const Buffer& buffer = plan_.buffers[output];
      program_.store(output_bytes_[output],
                     program_.value_of(capacity_of(buffer.bytes()).value_or(0)));
      for (const Dim& dim : buffer.shape) program_.demand(program_.size_of(dim).capacity());
    }
    program_.grow();
  }

  const char* budget_flag() const { return plan_.regions.empty() ? "--max-arena" : "--region"; }

  void check_arena(int64_t limit) const {
    for (const Var& symbol : symbols_of(entry_.graph)) {
      if (symbol->has_high() || arena_.bytes.range.high != Interval::infinity) continue;
      throw Error(
          "{1} needs a bound on the dim \"{0}\"\n  fix it with --dim {0}=128, or bound it "
          "with --dim {0}=1..512",
          symbol->name, budget_flag());
    }
    if (plan_.regions.empty()) check_part(0, "the arena", limit);
    for (size_t i = 0; const Region& region : plan_.regions)
      check_part(i++, fmt::format("the region \"{}\"", region.name), region.bytes);
  }

  void check_part(size_t region, const std::string& name, int64_t limit) const {
    const int64_t least = arena_.borders[region + 1] - arena_.borders[region];
    if (least <= limit) return;
    std::string peak;
    for (const size_t i : arena_.peaks[region]) {
      const Buffer& buffer = plan_.buffers[i];
      peak += fmt::format("\n  {} bytes from {}", buffer.bytes().range().high, buffer.origin.text);
    }
    throw OverBudget(
        least, fmt::format("{} needs at least {} bytes, but {} is {}; at its peak it holds{}", name,
                           least, budget_flag(), limit, peak));
  }

  void write_regions() {
    for (size_t i = 0; i < plan_.regions.size(); ++i) {
      auto& record = *variant_.regions.emplace_back(std::make_unique<schema::RegionT>());
      record.name = plan_.regions[i].name;
      record.offset = arena_.borders[i];
      record.bytes = arena_.borders[i + 1] - arena_.borders[i];
    }
  }

  /// Indices are as wide as pointers. A size that only a run decides cannot pass this either, since
  /// its buffer has to exist.
  void check_addressable(const std::string& what, int64_t bytes) const {
    if (code_.target().pointer_bits == 32 && bytes > INT32_MAX)
      throw Error("{} takes {} bytes, more than a 32-bit target can address", what, bytes);
  }

  uint64_t add_constant(const Tensor& tensor) {
    const int64_t bytes = tensor.bytes().constant();
    check_addressable("the constant from " + tensor->origin.text, bytes);
    const uint64_t offset = constants_.add(evaluate(tensor).bytes());
    check_addressable("the pack's store of constants", offset + bytes);
    return offset;
  }

  schema::Size offset_of(size_t index) {
    const Buffer& buffer = plan_.buffers[index];
    const Buffer& whole = plan_.buffers[plan_.whole_of(index)];
    DimProgram::Value start =
        (whole.space == Space::host_arena ? host_arena_ : arena_).offsets[plan_.whole_of(index)];
    if (whole.space == Space::constants)
      start = program_.value_of(static_cast<int64_t>(add_constant(whole.values)));
    if (whole.space == Space::state)
      start = program_.value_of(static_cast<int64_t>(variant_.state_parts[whole.index]->offset));
    if (whole.space == Space::slots)
      start = program_.value_of(int64_t{8} * program_.slot_of(whole.dim));
    const auto offset =
        program_.combine(schema::Opcode::add, start, program_.value_of(buffer.offset));
    return DimProgram::size_of(offset.slot < 0 ? offset : start, offset);
  }

  uint32_t record_of(size_t index) {
    const auto [entry, is_new] = records_.try_emplace(index, variant_.tensors.size());
    if (!is_new) return entry->second;
    const Buffer& buffer = plan_.buffers[index];
    const Buffer& whole = plan_.buffers[plan_.whole_of(index)];
    const uint32_t first_dim = to_u32(variant_.dims.size());
    schema::Size bytes = within(buffer.origin.text, [&] {
      for (const Dim& dim : buffer.shape) variant_.dims.push_back(program_.size_of(dim));
      return program_.size_of(buffer.bytes());
    });
    if (output_bytes_.contains(index)) bytes = {-1, output_bytes_[index].slot, bytes.actual()};
    variant_.tensors.emplace_back(
        offset_of(index), bytes, first_dim, static_cast<uint8_t>(buffer.shape.size()),
        static_cast<uint8_t>(buffer.dtype), whole.space, to_u32(whole.index));
    return entry->second;
  }

  /// The buffer's record, with its late sizes computed in the present phase.
  uint32_t use(size_t buffer) {
    const uint32_t index = record_of(buffer);
    const schema::Tensor& tensor = variant_.tensors[index];
    program_.demand(tensor.offset().actual());
    program_.demand(tensor.bytes().actual());
    program_.demand(tensor.bytes().capacity());
    for (const schema::Size& dim :
         std::span(variant_.dims).subspan(tensor.first_dim(), tensor.rank())) {
      program_.demand(dim.actual());
      program_.demand(dim.capacity());
    }
    return index;
  }

  void write_generated(Kernel kernel, schema::KernelT& record) {
    VarSet vars;
    visit(kernel.body, [&](const Expr& x) {
      vars.add(x->vars);
      if (const Var lane = lane_of(x->vars)) vars.add(lane.high().vars());
      if (x.is(Op::load)) vars.add(x->tensor->dims);
    });
    if (!kernel.body.empty() && kernel.body[0].var)
      vars.remove(kernel.body[0].var);  // Its own trips.
    for (const Var& var : vars.list()) {
      if (var->kind != Atom::Kind::index) kernel.dim_slots.emplace_back(var, program_.demand(var));
    }

    for (const Tensor& weights : kernel.constants)
      record.constant_offsets.push_back(add_constant(weights));
    record.block_dim = std::make_unique<schema::Size>(program_.size_of(kernel.block_dim));
    const auto operations = program_.value_of(capacity_of(kernel.operations).value_or(0));
    record.operations = std::make_unique<schema::Size>(DimProgram::size_of(operations, operations));
    program_.demand(record.block_dim->actual());
    program_.demand(operations.slot);
    record.failures = kernel.failures;
    functions_[variant_.kernels.size() - 1] = {&code_.cpu(), code_.cpu().add(std::move(kernel))};
  }

  void write_foreign(const Foreign& foreign, schema::KernelT& record) {
    foreign.kernel->describe(record);
    record.output_count = to_u32(foreign.outputs.size());
    record.op = std::make_unique<schema::OpT>(*foreign.op);
    record.operations = std::make_unique<schema::Size>(0, -1, -1);
    Backend* backend = code_.taking(record.kind);
    if (backend == nullptr) return;
    functions_[variant_.kernels.size() - 1] = {
        backend, within(record.name, [&] { return backend->add(*foreign.kernel); })};
  }

  uint32_t write_kernel(Task& task) {
    schema::KernelT& record = *variant_.kernels.emplace_back(std::make_unique<schema::KernelT>());
    record.name = task.origin.text;
    record.input_count = to_u32(task.reads.size());
    record.output_count = to_u32(task.writes.size());
    for (const size_t buffer : task.reads) record.arguments.push_back(use(buffer));
    for (const size_t buffer : task.writes) record.arguments.push_back(use(buffer));
    if (task.foreign.kernel) {
      write_foreign(task.foreign, record);
    } else {
      write_generated(std::move(task.kernel), record);
    }
    return to_u32(variant_.kernels.size() - 1);
  }

  void write_phase(Phase& phase) {
    program_.start_phase();
    for (const auto& [dim, value] : phase.assignments) program_.assign(dim, value);
    for (const Guard& guard : phase.guards) program_.check(guard);
    if (phase.epoch) write_growth(phase, arena_.epochs[*phase.epoch]);
    const int condition = phase.condition ? program_.demand(*phase.condition) : -1;
    variant_.phases.emplace_back(0, 0, to_u32(variant_.steps.size()), to_u32(phase.tasks.size()),
                                 condition, to_u32(phase.next), to_u32(phase.otherwise));
    for (Task& task : phase.tasks) {
      uint32_t first = to_u32(task.event);
      if (task.kind == StepKind::launch) first = write_kernel(task);
      if (task.kind == StepKind::memcpy || task.kind == StepKind::memset)
        first = use(task.writes[0]);
      const uint32_t second = task.kind == StepKind::memcpy ? use(task.reads[0]) : task.pattern;
      variant_.steps.emplace_back(task.kind, static_cast<uint16_t>(task.stream), first, second);
    }
  }

  const Entry& entry_;
  Plan& plan_;
  Backends& code_;
  ConstantPool& constants_;
  DimProgram program_;
  Arena arena_;
  Arena host_arena_;
  std::map<size_t, DimProgram::Value> output_bytes_;  ///< Of those that a run sizes.
  std::map<size_t, uint32_t> records_;
  schema::VariantT variant_;
  decltype(UnlinkedVariant::functions) functions_;
};

}  // namespace

UnlinkedVariant describe_variant(const Entry& entry, Plan plan, const Pools& pools,
                                 std::optional<int64_t> max_arena) {
  return VariantWriter(entry, plan, pools).write(max_arena);
}

}  // namespace kpack
