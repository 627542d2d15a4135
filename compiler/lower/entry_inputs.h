#pragma once

#include "compiler/lower/dim_ranges.h"

namespace kpack {

/// The symbolic dims of one entry, by name.
using Symbols = std::map<std::string, Dim>;

/// The names that overrides may have, as far as lowering has met them.
struct KnownNames {
  std::set<std::string> inputs;
  std::set<std::string> tensors;  ///< The inputs, and the others that have been named.
  std::set<std::string> dims;
};

/// Throws an Error if an override has matched nothing. `names` are by entry.
void check_all_used(const InputOverrides& overrides,
                    const std::multimap<std::string, KnownNames>& names);

/// Makes the tensors for the inputs of an entry, from what files declare and the user overrides.
class InputMaker {
 public:
  explicit InputMaker(const InputOverrides& overrides) : overrides_(overrides) {}

  /// One for each of the graph's inputs: a placeholder, or a constant if the user gave its value.
  ///
  /// Inputs that share a name for a dim must agree on it, but one that only a branch reads need not
  /// unless that branch is taken. It gets dims of its own, and `in_branch` gives the shared ones.
  std::vector<Tensor> make(const ModelGraph& graph, const DimRanges& found, Symbols& symbols,
                           std::map<Tensor, Shape>& in_branch);

  const InputOverrides& overrides() const { return overrides_; }

  /// For the tensors inside one entry.
  RangeFinder range_finder() { return {overrides_, names_.dims, names_.tensors}; }

  const KnownNames& names() const { return names_; }

 private:
  ShapeSpec shape_of(const TensorSpec& input);
  Tensor tensor_for(const TensorSpec& input, const Shape& shape) const;

  const InputOverrides& overrides_;
  KnownNames names_;
};

}  // namespace kpack
