#include "compiler/ops/tflite/fixed_point.h"

#include <cmath>

#include "packer/support/error.h"

namespace kpack {
namespace {

Expr wide(const Expr& x) { return cast(DType::int64, x); }

/// For x in [-1/4, 0): four terms of the series around -1/8.
Expr exp_near_zero(const Expr& x) {
  const Expr t = x + fixed(0.125, 0);
  const Expr square = fixed_multiply(t, t);
  const Expr cubic = rounding_shift(fixed_multiply(square, square), 2) + fixed_multiply(square, t);
  const Expr centre = fixed(std::exp(-0.125), 0);
  return centre +
         fixed_multiply(centre,
                        t + rounding_shift(fixed_multiply(cubic, fixed(1.0 / 3, 0)) + square, 1));
}

}  // namespace

Expr fixed(double value, int integer_bits) {
  return literal(word, std::round(std::ldexp(value, 31 - integer_bits)));
}

Multiplier::Multiplier(double real) {
  if (!(real >= 0 && real < 0x1p31))
    throw Error("the scales give a multiplier of {}, which is out of range", real);
  int exponent = 0;
  const int64_t rounded = std::llround(std::ldexp(std::frexp(real, &exponent), 31));
  const int carry = rounded > INT32_MAX ? 1 : 0;
  if (exponent + carry < -31) return;
  significand = rounded >> carry;
  shift = exponent + carry;
}

Expr fixed_multiply(const Expr& a, const Expr& b) {
  return cast(word, (wide(a) * wide(b) + (1 << 30)) >> 31);
}

Expr rounding_shift(const Expr& x, const Expr& bits) {
  if (bits.is_value(0)) return x;
  const Expr mask = (literal(word, 1) << bits) - 1;
  return (x >> bits) + cast(word, (x & mask) > (mask >> 1) - (x >> 31));
}

Expr rescale_down(const Expr& x, const Expr& significand, const Expr& shift, bool drops_negatives) {
  const Expr product = binary(Op::multiply_fraction, x, significand);
  return binary(Op::scale_down, drops_negatives ? product : product + (product >> 31), shift);
}

Expr rescale(const Expr& x, const Expr& significand, const Expr& shift) {
  if (x.dtype() == word && significand.is(Op::literal) && shift.is(Op::literal) &&
      range_of(significand).low >= 1 << 30) {
    return range_of(shift).low < 0 ? rescale_down(x, significand, shift, false)
                                   : binary(Op::multiply_fraction, x << shift, significand);
  }
  if (x.dtype() == word)
    return rounding_shift(fixed_multiply(x << max(shift, 0), significand), max(-shift, 0));
  const Expr bits = 15 - wide(shift);
  return cast(word, (x * min((wide(significand) + (1 << 15)) >> 16, INT16_MAX) +
                     (literal(DType::int64, 1) << (bits - 1))) >>
                        bits);
}

Expr rescale_as_int64(const Expr& x, const Expr& significand, const Expr& shift) {
  const Expr factor = min(((significand >> 15) + 1) >> 1, INT16_MAX);
  // The product's lowest 16 bits are below the one that rounds.
  return binary(Op::scale_down, (x >> 16) * factor + ((x & 0xffff) * factor >> 16), shift + 1);
}

Expr rescale(const Expr& x, double real) {
  const Multiplier multiplier(real);
  return rescale(x, Expr(word, {multiplier.significand}), Expr(word, {multiplier.shift}));
}

/// Each bit of the rest, from a quarter up, multiplies the result by a constant.
Expr fixed_exp(const Expr& x, int integer_bits) {
  const Expr quarter = fixed(0.25, integer_bits);
  const Expr fraction = (x & (quarter - 1)) - quarter;
  Expr result = exp_near_zero(saturating_shift(fraction, integer_bits));
  for (int exponent = -2; exponent < integer_bits; ++exponent) {
    const double part = std::ldexp(1, exponent);
    result = select(equal((fraction - x) & fixed(part, integer_bits), 0), result,
                    fixed_multiply(result, fixed(std::exp(-part), 0)));
  }
  return select(equal(x, 0), INT32_MAX, result);
}

/// Three steps of Newton's method, from the best straight line.
Expr fixed_reciprocal(const Expr& x) {
  const Expr half_sum = cast(word, (wide(x) + 0x1p31) >> 1);
  Expr estimate = fixed(48.0 / 17, 2) + fixed_multiply(half_sum, fixed(-32.0 / 17, 2));
  for (int step = 0; step < 3; ++step) {
    estimate = estimate +
               saturating_shift(
                   fixed_multiply(estimate, fixed(1, 2) - fixed_multiply(half_sum, estimate)), 2);
  }
  return estimate;
}

Expr saturating_shift(const Expr& x, int bits) {
  return cast(word, clamp(wide(x) << bits, INT32_MIN, INT32_MAX));
}

}  // namespace kpack
