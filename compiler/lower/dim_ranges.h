#pragma once

#include "compiler/ir/scope.h"
#include "compiler/lower/lower_model.h"

namespace kpack {

/// Finds the ranges of one entry's dims, over several tries at lowering it. Each try starts from
/// what those before it have shown: the more that is known of a dim, the simpler the code.
class RangeFinder {
 public:
  /// `dims` and `tensors` collect the names that the overrides have matched.
  RangeFinder(const InputOverrides& overrides, std::set<std::string>& dims,
              std::set<std::string>& tensors);

  /// A dim of an input obeys the overrides already. Exporters reuse its name too freely to trust.
  void note_input_dim(const std::string& name) { input_dims_.insert(name); }

  const DimRanges& ranges() const { return ranges_; }

  /// Holds a tensor inside the model to what the user has said of it and of its dims.
  void constrain(const std::string& name, const TensorSpec* declared, const Tensor& tensor);

  /// Whether a finished try has shown more than was known. A bound on a tensor then bounds the dim
  /// that sizes it, and a dim that would fail a guard at 0 starts at 1.
  bool learn(const Graph& graph, const std::vector<Var>& late_dims);

  /// Rules out 0 for all of these that nothing bounds. False if that changes nothing.
  bool rule_out_empty(const std::vector<Var>& dims);

 private:
  bool lower_high(const Dim& dim, int64_t limit);

  const InputOverrides& overrides_;
  std::set<std::string>& dims_;
  std::set<std::string>& tensors_;
  std::set<std::string> input_dims_;
  DimRanges ranges_;
  std::vector<std::pair<Dim, int64_t>> limits_;  ///< Of the present try.
};

}  // namespace kpack
