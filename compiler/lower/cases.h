#pragma once

#include "compiler/ops/call.h"

namespace kpack {

/// Gives what `lower` does. Where that throws Undecided, it is tried with the condition assumed
/// either way. A way that cannot work is ruled out by a guard, and two that can become a branch.
/// If they give an output different ranks, the Error names the flags that settle it.
Tensors lower_each_case(const std::function<Tensors()>& lower);

}  // namespace kpack
