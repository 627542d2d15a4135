// The integer arithmetic of TFLite's reference kernels. A Qn number is an int32 with n integer
// bits.
#pragma once

#include "compiler/ir/expr.h"

namespace kpack {

inline constexpr DType word = DType::int32;

/// A literal in Q`integer_bits`.
Expr fixed(double value, int integer_bits = 0);

/// A positive real as `significand * 2^(shift - 31)`.
struct Multiplier {
  explicit Multiplier(double real);
  int64_t significand = 0;
  int64_t shift = 0;
};

/// The product of Qm and Qn, as Q(m+n). Ties round up.
Expr fixed_multiply(const Expr& a, const Expr& b);

/// x / 2^bits. Ties round away from zero.
Expr rounding_shift(const Expr& x, const Expr& bits);

/// Scales an int32, rounding twice as the two above do, or an int64 by 15 bits of the significand,
/// rounding once. Gives an int32.
Expr rescale(const Expr& x, const Expr& significand, const Expr& shift);
Expr rescale(const Expr& x, double real);

/// The same on an int32, but quicker, for a multiplier above 0 and below a half. If
/// `drops_negatives`, a result below 0 may be one too high.
Expr rescale_down(const Expr& x, const Expr& significand, const Expr& shift, bool drops_negatives);

/// What `rescale` gives for an int32 that is widened first, for a multiplier below a quarter. It
/// works in 32 bits.
Expr rescale_as_int64(const Expr& x, const Expr& significand, const Expr& shift);

/// exp(x) in Q0, for x <= 0.
Expr fixed_exp(const Expr& x, int integer_bits);

/// 2 / (1 + x) in Q2, for x in [0, 1] in Q0.
Expr fixed_reciprocal(const Expr& x);

Expr saturating_shift(const Expr& x, int bits);

}  // namespace kpack
