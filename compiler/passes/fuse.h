#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// Writes tensors into the expressions that read them, so that their values never reach memory.
/// A view (a slice, transpose, reshape, broadcast or padding) goes into all its readers. Anything
/// else goes only where each element would still be computed once. Each Compute that is left
/// becomes one kernel.
Graph fuse(Graph graph);

}  // namespace kpack
