#pragma once

#include <set>

#include "compiler/passes/plan/plan.h"
#include "compiler/targets/target.h"

namespace kpack {

/// What all the graphs of an entry write their buffers, tasks and phases to.
class PlanWriter {
 public:
  explicit PlanWriter(const Target& target);

  size_t add(Buffer buffer);
  size_t add(const Tensor& like, schema::Space space, size_t index = 0);
  void copy(size_t to, size_t from);

  bool is_on_device(schema::Space space) const;
  bool is_on_device(size_t buffer) const { return is_on_device(plan.buffers[buffer].space); }
  schema::Space arena(bool on_device = false) const;

  Phase& phase() { return plan.phases.back(); }
  /// Starts a phase that the last one runs into, and gives its number.
  size_t start_phase();
  /// Buffers that are added from now on are placed when the present phase starts.
  void start_epoch();

  /// Notes that a late dim has its value from the present phase on.
  void settle(const Var& dim);
  bool are_settled(const VarSet& dims) const;

  Plan plan;

 private:
  const Target& target_;
  std::set<const Atom*> settled_;
};

/// A tensor to size a buffer of `call`'s by.
Tensor part_of(const Tensor& call, DType dtype, Shape shape);

}  // namespace kpack
