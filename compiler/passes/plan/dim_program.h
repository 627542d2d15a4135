#pragma once

#include <map>
#include <set>

#include "compiler/ir/tensor.h"
#include "schema/pack_generated.h"

namespace kpack {

/// Writes the program from which the runtime infers every shape, size and offset.
///
/// Whatever input shapes decide goes into the part that runs on a resize. Whatever depends on a
/// late dim is computed again in each phase that needs it.
class DimProgram {
 public:
  /// A constant, or a slot with what is known of its value.
  struct Value {
    Interval range;
    int slot = -1;
  };

  /// The symbols take the first slots, in this order.
  explicit DimProgram(const std::vector<Var>& symbols);

  /// The slot holds the dim's value only once it has been assigned, reported or demanded.
  int slot_of(const Var& dim);
  Value value_of(const Dim& dim);
  Value combine(schema::Opcode opcode, const Value& a, const Value& b);

  /// A slot that keeps what is stored in it, whatever happens to the dims that that came from.
  Value variable(Interval range);

  /// Throws an Error if `dim` depends on a late dim that has no bound.
  schema::Size size_of(const Dim& dim);
  static schema::Size size_of(const Value& capacity, const Value& actual);

  // These write to the present phase or, before the first, to the resize part.
  void start_phase();
  void check(const Guard& guard);
  void assign(const Var& dim, const Dim& value);
  void store(const Value& variable, const Value& value);
  /// Has the run wait for buffers of the sizes that have just been stored.
  void grow();
  /// Makes sure that a slot holds its value by now.
  void demand(int slot);
  int demand(const Dim& dim);

  /// Fills in the program and the instruction ranges of `variant.phases`.
  void finish(schema::VariantT& variant);

 private:
  struct Slot {
    std::optional<schema::Instruction> definition;  ///< Only if it is late.
    bool is_late = false;
    bool is_demanded = false;
  };

  int materialise(const Value& value);
  int define(schema::Opcode opcode, uint32_t left, uint32_t right, bool is_late);
  Value value_of(const Atom& atom);
  std::vector<schema::Instruction>& section() { return phases_.empty() ? resize_ : phases_.back(); }

  std::vector<Slot> slots_;
  std::map<const Atom*, int> dims_;
  std::map<std::tuple<schema::Opcode, uint32_t, uint32_t>, int> known_;
  FingerprintMap<Value> values_;
  std::vector<schema::Instruction> resize_;
  std::vector<std::vector<schema::Instruction>> phases_;
  std::set<int> fresh_;  ///< Late slots that the present phase has computed.
  std::vector<std::unique_ptr<schema::GuardT>> guards_;
};

}  // namespace kpack
