#pragma once

#include "compiler/ir/expr.h"

namespace kpack {

/// The weight of a sample at this distance.
inline Expr linear_weight(const Expr& distance) { return max(1 - abs(distance), 0); }

/// Keys' cubic, whose slope at distance 1 is `a`.
inline Expr cubic_weight(const Expr& distance, double a) {
  const Expr d = abs(distance);
  return select(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1,
                select(d < 2, a * (d - 1) * (d - 2) * (d - 2), 0));
}

/// A whole number as an index that is in range whatever the number is.
inline Dim nearest_index(const Expr& position, const Dim& extent) {
  return to_dim(clamp(cast(DType::int64, cast(DType::int32, position)), 0, Expr(extent - 1)));
}

}  // namespace kpack
