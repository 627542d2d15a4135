#pragma once

#include "compiler/passes/plan/plan.h"

namespace kpack {

/// Lets a kernel write its result over an operand that no later task reads. The arena shrinks, and
/// the result's lines are in the cache already.
Plan overwrite_operands(Plan plan);

/// Parameters may not alias, so a kernel that overwrites an operand reads it through its output.
void read_from_output(Kernel& kernel, const Tensor& operand);

}  // namespace kpack
