#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// Repeats a small operand that has one value for several neighbours along a kernel's innermost
/// axis, such as the mean of a group of channels. That axis then stays whole, and fills vectors.
Graph spread_operands(Graph graph);

}  // namespace kpack
