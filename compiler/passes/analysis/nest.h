#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// `output[position] = value` for every point of `axes`.
struct Nest {
  std::vector<Var> axes;
  Dim position;
  Expr value;
  std::vector<Var> outer = {};  ///< Loops around the nest, which it may mention.
};

/// A rule for a Rewriter: it gives each load a position for its indices.
Expr by_position(const Expr& x);

/// All of a Compute.
Nest nest_of(const Tensor& tensor);

/// Rewrites a nest as several that are as regular as possible: it cuts an axis where a condition
/// changes (the parts of a Concat), splits one that is divided (groups, reshapes), and merges
/// neighbours that every access treats as one. Their loads have positions, not indices.
std::vector<Nest> regular_nests(Nest whole);

/// Cuts off each position at which a window reaches into the padding, along the last axis that has
/// any. Between those, a window's taps and channels are one long run. That piece comes first.
std::vector<Nest> cut_at_borders(const Nest& nest);

/// The same Compute in the same memory order, with two axes for each one that it divides.
Tensor with_divided_axes_split(const Tensor& tensor);

/// Stores `value` for each point of the variables that it mentions, and gives the load.
Expr stored_over(const std::vector<std::vector<Var>>& lists, const Expr& value,
                 const Origin& origin);

/// Merges the neighbouring variables of each reduction where its accesses allow.
Expr merge_reduction_loops(const Expr& value);

}  // namespace kpack
