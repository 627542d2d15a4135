// Functions in fixed point, each to the bit as TFLite approximates it. All values are int32.
#pragma once

#include "compiler/ops/tflite/fixed_point.h"

namespace kpack {

/// At most 31.
Expr leading_zeros(const Expr& x);

/// 1 / m in Q0, where the positive `x` is m * 2^n with m in [1, 2).
Expr normalised_reciprocal(const Expr& x);

/// What `rescale` takes.
struct RunTimeMultiplier {
  Expr significand;
  Expr shift;
};

/// 1 / sqrt(x) of a whole number. Below 1 it is as for 1.
RunTimeMultiplier fixed_inverse_root(const Expr& x);

/// log(x) in Q5, for x >= 1 in Q12.
Expr fixed_log(const Expr& x);

/// Of `x * scale`, in steps of 2^-15.
Expr logistic_of_int16(const Expr& x, double scale);
Expr tanh_of_int16(const Expr& x, double scale);

}  // namespace kpack
