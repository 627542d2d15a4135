#pragma once

#include <map>
#include <set>

#include "compiler/ir/tensor.h"

namespace kpack {

/// The tensors that read each tensor of a graph.
using Readers = std::map<Tensor, std::vector<Tensor>>;
Readers readers_in(const Graph& graph);

/// Follows the elements of one tensor, the source, through the ops that only move them.
class MovedValues {
 public:
  MovedValues(Tensor source, const Readers& readers);

  /// An element of any tensor, with each load of a moved value traced back to the source.
  Expr element(const Tensor& tensor, const Index& index) const;

  /// The tensors that put the source's elements beside others, as a Concat does. Oldest first.
  std::vector<Tensor> joins() const;

 private:
  std::set<Tensor> movers_;
};

/// The steps of an axis that come before any at which an expression's choices change.
struct Prefix {
  Dim length;  ///< It may depend on data and on other axes, and lie outside the axis.
  Expr value;
};

/// Absent if no choice of `x` changes along `axis`.
std::optional<Prefix> prefix_of(const Expr& x, const Var& axis);

/// Whether two expressions are sure to be equal.
bool agree(const Expr& a, const Expr& b);

}  // namespace kpack
