#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// `output[position] = value` for every point of `axes`. Its loads have positions, not indices.
struct Nest {
  std::vector<Var> axes;
  Dim position;
  Expr value;
};

/// Rewrites a Compute as nests that are as regular as possible: it cuts an axis where a condition
/// changes (the parts of a Concat), splits one that is divided (groups, reshapes), and merges
/// neighbours that every access treats as one.
std::vector<Nest> nests_of(const Tensor& tensor);

/// Merges the neighbouring variables of each reduction where its accesses allow.
Expr merge_reduction_loops(const Expr& value);

}  // namespace kpack
