#include "compiler/ops/tflite/fixed_functions.h"

#include <cmath>
#include <numbers>

#include "compiler/ir/tensor.h"
#include "packer/support/error.h"

namespace kpack {
namespace {

Expr shifted_up(const Expr& x, const Expr& bits) {
  return cast(word, min(cast(DType::int64, x) << cast(DType::int64, bits), INT32_MAX));
}

/// log(r * 2^(1/4)) as a ratio of polynomials, for r in [1/sqrt(2), 1) in Q0. The result is in Q6.
Expr log_near_one(const Expr& r) {
  const double fourth_root = std::sqrt(std::numbers::sqrt2);
  const Expr centre = fixed(1 / fourth_root);
  const Expr mean = cast(word, (cast(DType::int64, r) + cast(DType::int64, centre) + 1) >> 1);
  const Expr d = (r - centre) * 2;
  const Expr square = fixed_multiply(d, d);
  const Expr numerator = fixed_multiply(d, r) +
                         fixed_multiply(fixed_multiply(d, square), fixed(fourth_root * 11 / 240));
  const Expr denominator_less_one =
      fixed_multiply(mean, fixed(2 / fourth_root - fourth_root) + d +
                               fixed_multiply(fixed(fourth_root / 20), square)) +
      fixed_multiply(fixed(fourth_root / 4), d);
  return fixed_multiply(rounding_shift(numerator, 6),
                        saturating_shift(fixed_reciprocal(denominator_less_one), 1));
}

/// The logistic function of i / 24 in steps of 2^-16. TFLite's table is one above the nearest
/// value where the mask has a 1, and in its last entry.
Tensor logistic_knots() {
  constexpr std::string_view raised =
      "00001000100010111101111001011111011101011101111001100010000000111010"
      "00000000000000100010000001000000100100000000100010000000000000000001";
  std::vector<double> knots;
  for (size_t i = 0; i < 255; ++i) {
    knots.push_back(std::round(65536 / (1 + std::exp(static_cast<double>(i) / -24))) +
                    (i < raised.size() && raised[i] == '1' ? 1 : 0));
  }
  knots.push_back(UINT16_MAX);
  return constant(Array::of(DType::uint16, knots));
}

/// `x * scale` in steps of 1 / (24 * 512), by a multiplier of 15 bits.
Expr in_table_steps(const Expr& x, double scale) {
  double multiplier = scale * 24 * 512;
  if (multiplier > UINT16_MAX) throw Error("a scale of {} is too large for int16", scale);
  int shift = 0;
  for (; multiplier <= INT16_MAX / 2.0 && shift <= 30; ++shift) multiplier *= 2;
  return (x * std::floor(multiplier) + (int64_t{1} << shift >> 1)) >> shift;
}

/// Interpolates at `position`, whose low `bits` are a fraction. The result has as many more.
Expr between_knots(const Expr& position, int bits, int64_t past_the_end) {
  const Tensor knots = logistic_knots();
  const Expr piece = position >> bits;
  const Dim index = to_dim(clamp(piece, 0, 254));
  const Expr start = cast(word, knots(index));
  const Expr rise = (cast(word, knots(index + 1)) - start) * (position & ((1 << bits) - 1));
  return select(piece < 255, (start << bits) + rise, past_the_end);
}

}  // namespace

Expr leading_zeros(const Expr& x) {
  Expr count = literal(word, 0);
  for (const int bits : {16, 8, 4, 2, 1})
    count = count + select(equal((x << count) >> (32 - bits), 0), literal(word, bits), 0);
  return count;
}

Expr normalised_reciprocal(const Expr& x) {
  return saturating_shift(fixed_reciprocal((x << leading_zeros(x)) ^ INT32_MIN), 1);
}

/// Five steps of Newton's method in Q3, on `x` scaled by a power of 4 into [1/4, 1).
RunTimeMultiplier fixed_inverse_root(const Expr& x) {
  const Expr pairs = ((leading_zeros(x) - 1) >> 1) - 1;
  const Expr half = rounding_shift(select(pairs < 0, x >> 2, x << (2 * max(pairs, 0))) >> 1, 1);
  Expr root = literal(word, 1 << 28);
  for (int step = 0; step < 5; ++step) {
    const Expr cube = saturating_shift(fixed_multiply(fixed_multiply(root, root), root), 6);
    root = saturating_shift(
        fixed_multiply(literal(word, 3 << 27), root) - fixed_multiply(half, cube), 3);
  }
  root = fixed_multiply(root, fixed(std::sqrt(0.5)));
  const Expr shift = pairs - 11;
  return {select(x <= 1, INT32_MAX, root << max(shift, 0)), select(x <= 1, 0, min(shift, 0))};
}

/// x is 2^(n + 1/4) or 2^(n - 1/4) times a number near 1, whichever keeps that below 1.
Expr fixed_log(const Expr& x) {
  const Expr root_half = fixed(std::sqrt(0.5));
  const Expr room = leading_zeros(x) - 1;
  const Expr scaled_room = leading_zeros(fixed_multiply(x, root_half)) - 1;
  const Expr rest =
      min(saturating_shift(fixed_multiply(x << room, root_half), 1), shifted_up(x, scaled_room));
  constexpr int quarter = 1 << 23;
  const Expr power = max(((11 - room) << 25) + quarter, ((12 - scaled_room) << 25) - quarter);
  return saturating_shift(fixed_multiply(power, fixed(std::numbers::ln2)) + log_near_one(rest), 1);
}

Expr logistic_of_int16(const Expr& x, double scale) {
  const Expr position = in_table_steps(x, scale);
  const Expr y = between_knots(abs(position), 9, INT16_MAX << 10);
  return (select(position >= 0, y, (1 << 25) - 1 - y) + (1 << 9)) >> 10;
}

/// tanh(x) = 2 * logistic(2 * x) - 1
Expr tanh_of_int16(const Expr& x, double scale) {
  const Expr position = in_table_steps(x, scale);
  const Expr y = between_knots(abs(position), 8, UINT16_MAX << 8) - (1 << 23);
  return (select(position >= 0, y, -1 - y) + (1 << 7)) >> 8;
}

}  // namespace kpack
