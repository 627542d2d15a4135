#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// Finds a softmax, however it was written. Its exponentials take a quicker exp, and the division
/// by their sum becomes a multiplication.
Graph quicken_softmax(Graph graph);

}  // namespace kpack
