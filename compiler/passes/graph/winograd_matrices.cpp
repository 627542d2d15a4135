// The Toom-Cook construction: evaluate at a few small points and at infinity, and interpolate.
#include "compiler/passes/graph/winograd_matrices.h"

#include <cmath>
#include <numeric>

namespace kpack {
namespace {

constexpr double finite_points[] = {0, 1, -1, 2, -2, 0.5, -0.5};

/// The product of (x - point) over the first `count` points but `skipped`, lowest power first.
std::vector<double> with_roots(size_t count, size_t skipped) {
  std::vector<double> polynomial(count + 1);
  polynomial[0] = 1;
  for (size_t root = 0; root < count; ++root) {
    if (root == skipped) continue;
    for (size_t power = count + 1; power-- > 0;) {
      polynomial[power] =
          (power > 0 ? polynomial[power - 1] : 0) - finite_points[root] * polynomial[power];
    }
  }
  return polynomial;
}

/// The value there of the polynomial that has all the other points as roots.
double denominator_at(size_t point, size_t infinity) {
  double product = 1;
  for (size_t other = 0; other < infinity && point != infinity; ++other)
    product *= other == point ? 1 : finite_points[point] - finite_points[other];
  return product;
}

Tensor matrix(DType type, int64_t rows, int64_t columns,
              const std::function<double(size_t, size_t)>& item) {
  const Array values(type, {rows, columns});
  for (int64_t i = 0; i < values.size(); ++i) {
    values.set(i, scalar_of(type, item(static_cast<size_t>(i / columns),
                                       static_cast<size_t>(i % columns))));
  }
  return constant(values);
}

}  // namespace

WinogradMatrices::WinogradMatrices(int64_t outputs, int64_t taps, DType type) {
  const int64_t points = outputs + taps - 1;
  const auto infinity = static_cast<size_t>(points - 1);
  // At infinity, only the highest of `count` powers matters.
  const auto power_at = [&](size_t point, size_t power, int64_t count) {
    if (point == infinity) return static_cast<int64_t>(power) == count - 1 ? 1.0 : 0.0;
    return std::pow(finite_points[point], power);
  };
  const bool is_whole = is_integer(type);
  for (size_t point = 0; is_whole && point < infinity; ++point)
    divisor = std::lcm(divisor, std::llround(denominator_at(point, infinity)));
  input = matrix(type, points, points,
                 [&](size_t point, size_t power) { return with_roots(infinity, point)[power]; });
  weight = matrix(type, points, taps, [&](size_t point, size_t tap) {
    return power_at(point, tap, taps) / (is_whole ? 1 : denominator_at(point, infinity));
  });
  output = matrix(type, outputs, points, [&](size_t power, size_t point) {
    const double share = static_cast<double>(divisor) / denominator_at(point, infinity);
    return power_at(point, power, outputs) * (is_whole ? share : 1);
  });
}

}  // namespace kpack
