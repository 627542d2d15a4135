#pragma once

#include "compiler/passes/plan/plan_writer.h"

namespace kpack {

/// The results of a branch, or the carried values of a loop, whose shapes have dims that the branch
/// or the loop itself decides. Each has a *home*: the buffer that later tasks read it from.
class VaryingValues {
 public:
  /// Makes a tensor's value end up in a buffer.
  using Deliver = std::function<void(const Tensor&, size_t buffer)>;

  /// `values` stand for all the results, and `dims` are those that vary.
  VaryingValues(PlanWriter& out, std::vector<Tensor> values, std::vector<Var> dims);

  bool varies(size_t value) const;
  /// Whether its size has no bound. Any other can have an ordinary buffer for its home.
  bool grows(size_t value) const;

  /// Adds the homes that grow to `homes`, which has the others. No buffer that outlives the next
  /// `hand_over` may be added after this.
  void settle_in(std::vector<size_t>& homes);

  /// Makes `tensors` the present values, and gives the dims theirs. It leaves alone those that do
  /// not vary. If `reads_homes`, the tensors may be computed from the values that they replace.
  void hand_over(const std::vector<Tensor>& tensors, bool reads_homes, const Deliver& deliver);

 private:
  /// Where each value that grows starts in the store if they have these shapes, and where all end.
  std::vector<Dim> offsets_for(const std::vector<Tensor>& tensors) const;
  void assign_dims(const std::vector<Tensor>& tensors);

  PlanWriter& out_;
  std::vector<Tensor> values_;
  std::vector<Var> dims_;
  std::vector<size_t> homes_;
  Var store_bytes_;  ///< Null if nothing grows.
};

}  // namespace kpack
