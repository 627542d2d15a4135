#pragma once

#include "compiler/ir/expr.h"
#include "compiler/targets/target.h"

namespace kpack {

/// Rewrites an operation that the target has no instruction for in terms of simpler ones: exp and
/// its kin, powers, and conversions of 16-bit floats. An image has no math library to call, and the
/// result vectorises like any other expression. docs/ops.md states the error bounds.
std::optional<Expr> expand_math(const Expr& x, const Target& target);

}  // namespace kpack
