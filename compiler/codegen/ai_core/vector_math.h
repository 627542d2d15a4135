#pragma once

#include "compiler/ir/expr.h"

namespace kpack {

/// Rewrites an expression in the operations that `TileWriter` has, as far as that is possible.
///
/// The vendor's compiler has a tanh, an expm1 and a log1p, but they lose their digits near 0. Its
/// pipeline for the CPU, which is our only check on results, has no tanh, erf, atan or round.
Expr in_vector_operations(const Expr& value);

/// Why a vector core cannot compute an expression, as in "it computes in float64".
std::optional<std::string> find_obstacle(const Expr& value);

}  // namespace kpack
