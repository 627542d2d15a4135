// The n real samples of a row are taken as n / 2 complex ones, transformed, and then unmixed.
//
// The complex transform runs in stages. Between two of them it is [row, s, k, part]: bin k of the
// transform of the samples s, s + S, s + 2S, ..., where S is the extent of that axis. Each stage
// merges 4 of those into one that is 4 times as long, and divides by 4 so that nothing overflows.
// If the length is not a power of 4, the first stage merges 2.
#include "compiler/ops/tflite/fixed_fourier.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "compiler/ops/tflite/fixed_point.h"

namespace kpack {
namespace {

constexpr DType sample = DType::int16;

Expr wrapped(const Expr& x) { return cast(word, cast(sample, x)); }

/// A product with a fraction of 15 bits, back in the units of the other factor.
Expr rounded(const Expr& product) { return wrapped((product + (1 << 14)) >> 15); }

Expr shrunk(const Expr& x, int64_t divisor) {
  const int64_t reciprocal = INT16_MAX / divisor;
  return rounded(cast(word, x) * reciprocal);
}

/// [count, 2]: the points of the unit circle from `first` turns, clockwise in steps of `step`
/// turns.
Tensor unit_points(int64_t count, double first, double step) {
  std::vector<double> parts;
  for (int64_t i = 0; i < count; ++i) {
    const double angle = -2 * std::numbers::pi * (first + step * static_cast<double>(i));
    for (const double part : {std::cos(angle), std::sin(angle)})
      parts.push_back(std::floor(0.5 + INT16_MAX * part));
  }
  return constant(Array::of(sample, parts).reshaped({count, 2}));
}

/// One part of (re + i im) times the point `which`.
Expr turned(const Expr& re, const Expr& im, const Tensor& points, const Dim& which,
            const Dim& part) {
  const Expr crossed = im * cast(word, points(which, 1 - part));
  return rounded(re * cast(word, points(which, part)) + select(part < Dim(1), -crossed, crossed));
}

Tensor merge(const Tensor& x, int64_t radix, const Tensor& points) {
  const Dim groups = x.dim(1) / radix;
  const Dim length = x.dim(2);
  const Tensor terms = compute(sample, {x.dim(0), groups, radix, length, 2}, [&](const Index& i) {
    const auto part_of = [&](const Dim& part) {
      return shrunk(x(i[0], i[1] + i[2] * groups, i[3], part), radix);
    };
    return select(i[2] < Dim(1), part_of(i[4]),
                  turned(part_of(0), part_of(1), points, i[2] * i[3] * groups, i[4]));
  });
  // What is left are turns by whole quarters, which are exact: each part is a cosine, a quarter on.
  const Tensor cosines = constant(Array::of(DType::int8, Integers{1, 0, -1, 0}));
  const Tensor merged = compute(sample, terms.shape(), [&](const Index& i) {
    return sum_over({radix, 2}, [&](const Index& k) {
      const Dim quarters = i[2] * k[0] * (4 / radix) + i[4] - k[1] + 4;
      return cast(word, terms(i[0], i[1], k[0], i[3], k[1])) * cast(word, cosines(quarters % 4));
    });
  });
  return reshape(merged, {x.dim(0), groups, length * radix, 2});
}

/// Bins k and n - k of the real transform both come from those two of the complex one, `z`.
Tensor unmix(const Tensor& z, int64_t n) {
  const Tensor points = unit_points(n / 2 + 1, 0.25, 0.5 / static_cast<double>(n));
  return compute(sample, {z.dim(0), n + 1, 2}, [&](const Index& i) {
    const Dim k = min(i[1], n - i[1]);
    const auto own = [&](const Dim& part) { return shrunk(z(i[0], k, part), 2); };
    const auto mirrored = [&](const Dim& part) {
      const Expr value = cast(word, z(i[0], (n - k) % n, part));
      return shrunk(select(part < Dim(1), value, wrapped(-value)), 2);
    };
    const Expr even = wrapped(own(i[2]) + mirrored(i[2]));
    const Expr odd =
        turned(wrapped(own(0) - mirrored(0)), wrapped(own(1) - mirrored(1)), points, k, i[2]);
    const Expr is_real = i[2] < Dim(1);
    const Expr is_early = 2 * i[1] < Dim(n);
    const Expr inner = select(is_early, even + odd, select(is_real, even - odd, odd - even)) >> 1;
    const Expr outer = select(is_real, select(is_early, own(0) + own(1), own(0) - own(1)), 0);
    return select(k < Dim(1), outer, inner);
  });
}

}  // namespace

Tensor fixed_real_fourier(const Tensor& signal) {
  const int64_t n = signal.dim(1).constant() / 2;
  const Tensor points = unit_points(n, 0, 1 / static_cast<double>(n));
  Tensor x = reshape(signal, {signal.dim(0), n, 1, 2});
  if (std::countr_zero(static_cast<uint64_t>(n)) % 2 != 0) x = merge(x, 2, points);
  while (x.dim(1) != 1) x = merge(x, 4, points);
  return unmix(pick(x, 1, 0), n);
}

}  // namespace kpack
