#include "compiler/passes/plan/dim_program.h"

#include <algorithm>

#include "compiler/ir/print.h"
#include "compiler/passes/plan/float_program.h"
#include "packer/support/error.h"

namespace kpack {
namespace {

using schema::Opcode;

DimProgram::Value constant_value(int64_t value) { return {{value, value}}; }

Interval range_of(Opcode opcode, Interval a, Interval b) {
  switch (opcode) {
    case Opcode::add: return a + b;
    case Opcode::multiply: return a * b;
    case Opcode::divide: return quotient(a, b);
    case Opcode::minimum: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    default: return {std::max(a.low, b.low), std::max(a.high, b.high)};
  }
}

}  // namespace

DimProgram::DimProgram(const std::vector<Var>& symbols) {
  for (const Var& symbol : symbols) slot_of(symbol);
}

int DimProgram::slot_of(const Var& dim) {
  if (const auto known = dims_.find(dim.get()); known != dims_.end()) return known->second;
  if (dim->formula) {
    const Expr formula(dim->formula);
    return dims_[dim.get()] = materialise(formula.is(Op::cast) ? truncated_float(formula[0], *this)
                                                               : value_of(to_dim(formula)));
  }
  slots_.push_back({std::nullopt, dim->kind != Atom::Kind::symbol});
  return dims_[dim.get()] = static_cast<int>(slots_.size() - 1);
}

DimProgram::Value DimProgram::variable(Interval range) {
  slots_.push_back({std::nullopt, true});
  return {range, static_cast<int>(slots_.size() - 1)};
}

int DimProgram::define(Opcode opcode, uint32_t left, uint32_t right, bool is_late) {
  const auto [entry, is_new] = known_.try_emplace({opcode, left, right}, slots_.size());
  if (!is_new) return entry->second;
  const schema::Instruction instruction(opcode, static_cast<uint32_t>(entry->second), left, right);
  slots_.push_back({is_late ? std::optional(instruction) : std::nullopt, is_late});
  if (!is_late) resize_.push_back(instruction);
  return entry->second;
}

int DimProgram::materialise(const Value& value) {
  if (value.slot >= 0) return value.slot;
  const auto bits = static_cast<uint64_t>(value.range.low);
  return define(Opcode::constant, static_cast<uint32_t>(bits), static_cast<uint32_t>(bits >> 32),
                false);
}

DimProgram::Value DimProgram::combine(Opcode opcode, const Value& a, const Value& b) {
  const Interval range = range_of(opcode, a.range, b.range);
  if (a.slot < 0 && b.slot < 0) {
    if (range.high == Interval::infinity) throw Error("a size overflows 64 bits");
    return {range};
  }
  const int64_t neutral = opcode == Opcode::add ? 0 : 1;
  const bool has_neutral = opcode == Opcode::add || opcode == Opcode::multiply;
  if (has_neutral && a.slot < 0 && a.range.low == neutral) return b;
  if (has_neutral && b.slot < 0 && b.range.low == neutral) return a;
  const auto left = static_cast<uint32_t>(materialise(a));
  const auto right = static_cast<uint32_t>(materialise(b));
  return {range, define(opcode, left, right, slots_[left].is_late || slots_[right].is_late)};
}

DimProgram::Value DimProgram::value_of(const Atom& atom) {
  if (atom.is_var()) return {atom.range, slot_of(Var(&atom))};
  const Value left = value_of(atom.left);
  const Opcode opcode = atom.kind == Atom::Kind::divide    ? Opcode::divide
                        : atom.kind == Atom::Kind::minimum ? Opcode::minimum
                                                           : Opcode::maximum;
  return combine(opcode, left, value_of(atom.right));
}

DimProgram::Value DimProgram::value_of(const Dim& dim) {
  if (const auto known = values_.find(dim.fingerprint()); known != values_.end())
    return known->second;
  Value sum = constant_value(0);
  for (const Term& term : dim.terms()) {
    Value product = constant_value(1);
    for (const AtomRef& factor : term.factors)
      product = combine(Opcode::multiply, product, value_of(*factor));
    sum = combine(Opcode::add, sum,
                  combine(Opcode::multiply, product, constant_value(term.coefficient)));
  }
  return values_[dim.fingerprint()] =
             dim.is_constant() ? constant_value(dim.constant())
                               : combine(Opcode::add, sum, constant_value(dim.constant()));
}

schema::Size DimProgram::size_of(const Value& capacity, const Value& actual) {
  const int64_t bound =
      capacity.range.high == Interval::infinity ? -1 : std::max<int64_t>(capacity.range.high, 0);
  return {bound, capacity.slot, actual.slot};
}

schema::Size DimProgram::size_of(const Dim& dim) {
  const auto capacity = capacity_of(dim);
  if (!capacity) {
    throw Error(
        "nothing bounds a size that depends on values ({})\n  bound the op's output with --shape, "
        "or make the operand a constant with --const INPUT=FILE",
        to_string(dim));
  }
  const Value most = value_of(*capacity);
  return size_of(most, value_of(dim));
}

void DimProgram::start_phase() {
  phases_.emplace_back();
  fresh_.clear();
}

void DimProgram::demand(int slot) {
  if (slot < 0) return;
  const std::optional<schema::Instruction> definition =
      slots_[static_cast<size_t>(slot)].definition;
  if (!definition || !fresh_.insert(slot).second) return;
  demand(static_cast<int>(definition->left()));
  demand(static_cast<int>(definition->right()));
  section().push_back(*definition);
  slots_[static_cast<size_t>(slot)].is_demanded = true;
}

int DimProgram::demand(const Dim& dim) {
  const int slot = materialise(value_of(dim));
  demand(slot);
  return slot;
}

void DimProgram::check(const Guard& guard) {
  auto record = std::make_unique<schema::GuardT>();
  record->message = guard.message;
  record->first = static_cast<uint32_t>(demand(guard.first));
  record->second = static_cast<uint32_t>(demand(guard.second));
  const auto condition = static_cast<uint32_t>(demand(guard.at_least_zero));
  section().emplace_back(Opcode::check, condition, guards_.size(), 0);
  guards_.push_back(std::move(record));
}

void DimProgram::assign(const Var& dim, const Dim& value) {
  const auto source = static_cast<uint32_t>(demand(value));
  section().emplace_back(Opcode::maximum, slot_of(dim), source, source);
  fresh_.clear();
}

void DimProgram::store(const Value& variable, const Value& value) {
  const int source = materialise(value);
  demand(source);
  section().emplace_back(Opcode::maximum, variable.slot, source, source);
}

void DimProgram::grow() { section().emplace_back(Opcode::grow, 0, 0, 0); }

void DimProgram::finish(schema::VariantT& variant) {
  // A runtime takes more slots than instructions for damage, so the unused ones are cleared.
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (slots_[i].definition && !slots_[i].is_demanded)
      resize_.emplace_back(Opcode::constant, i, 0, 0);
  }
  variant.slot_count = static_cast<uint32_t>(slots_.size());
  variant.resize_count = static_cast<uint32_t>(resize_.size());
  variant.instructions = resize_;
  variant.guards = std::move(guards_);
  for (size_t i = 0; i < phases_.size(); ++i) {
    variant.phases[i].mutate_first_instruction(static_cast<uint32_t>(variant.instructions.size()));
    variant.phases[i].mutate_instruction_count(static_cast<uint32_t>(phases_[i].size()));
    variant.instructions.insert(variant.instructions.end(), phases_[i].begin(), phases_[i].end());
  }
}

}  // namespace kpack
