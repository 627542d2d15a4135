#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// Writes into a vector kernel the Computes that only it needs, even reductions, wherever that adds
/// little work. A softmax or a norm thus becomes one kernel, which finds each row's statistics
/// before it goes along that row. Computed indices go into all their readers.
Graph merge_rows(Graph graph);

/// The definition of the element that a load of a Compute reads.
Expr element_read_by(const Expr& load);

}  // namespace kpack
