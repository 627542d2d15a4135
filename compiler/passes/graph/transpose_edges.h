#pragma once

#include "compiler/ir/tensor.h"
#include "compiler/targets/target.h"

namespace kpack {

/// An entry's inputs and outputs have the user's layout. Where a large one would make a heavy
/// kernel step from plane to plane, the kernel works channels-last on a copy, which a transpose
/// makes.
Graph transpose_edges(Graph graph, const Target& target);

}  // namespace kpack
