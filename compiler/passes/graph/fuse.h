#pragma once

#include <set>

#include "compiler/ir/tensor.h"

namespace kpack {

/// Writes tensors into the expressions that read them, so that their values never reach memory.
/// A view (a slice, transpose, reshape, broadcast or padding) goes into all its readers. Anything
/// else goes only where each element would still be computed once. Each Compute that is left
/// becomes one kernel.
///
/// With `keeps_branches`, independent branches stay out of the op that joins them, so that each can
/// have a stream.
Graph fuse(Graph graph, bool keeps_branches);

/// The last tensors of such branches.
std::set<Tensor> branch_ends(const Graph& graph);

}  // namespace kpack
