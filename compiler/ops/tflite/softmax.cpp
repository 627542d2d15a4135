// TFLite's softmax and its logarithm, along the last axis.
#include <algorithm>
#include <cmath>

#include "compiler/ops/tflite/fixed_functions.h"
#include "compiler/ops/tflite/tflite.h"

namespace kpack {
namespace {

Integers last_axis(const Tensor& x) { return {x.rank() - 1}; }

/// `function` of how many steps each element is below the largest of its row.
Tensor from_peak(DType dtype, const Tensor& x, const std::function<Expr(const Expr&)>& function) {
  return map(dtype, {x, reduce_axes(Op::maximum, x, last_axis(x))},
             [&](const Exprs& v) { return function(cast(word, v[1]) - cast(word, v[0])); });
}

/// The exponentials of a tensor of bytes, less the peak of each row.
struct ByteExponentials {
  ByteExponentials(const Tensor& x, double scale)
      : to_q5(std::min(std::ldexp(scale, 26), 0x1p31 - 1)),
        radius(std::floor(std::ldexp(31, 26 - static_cast<int>(Multiplier(to_q5).shift)))) {
    const Tensor table = compute(word, {256}, [&](const Index& i) {
      const Expr below = to_real(word, i[0]);
      return select(below <= radius, fixed_exp(rescale(-below, to_q5), 5), 0);
    });
    weights = from_peak(word, x, [&](const Expr& below) { return table(to_dim(below)); });
    sums = reduce_axes(Op::add, weights, last_axis(x),
                       [](const Expr& weight) { return rounding_shift(weight, 12); });
  }

  double to_q5;
  double radius;   ///< What is more steps than this below the peak counts as nothing.
  Tensor weights;  ///< In Q0.
  Tensor sums;     ///< In Q12.
};

Tensor byte_softmax(const Call& op) {
  const ByteExponentials e(op[0], op.real("beta") * Affine::of_input(op, 0).scale);
  const DType dtype = output_dtype(op);
  if (dtype != op[0].dtype() && dtype != DType::int16)
    throw Error("the output must be of the input's type, or int16");
  require_output_scale(op, std::ldexp(1, -bits_of(dtype)), lowest_of(dtype).integer);
  const Tensor shifts = map(e.sums, [&](const Expr& sum) {
    return min(12 - leading_zeros(sum) + 31 - bits_of(dtype), 31);
  });
  return map(dtype, {e.weights, map(e.sums, normalised_reciprocal), shifts}, [&](const Exprs& v) {
    const Expr lowest = cast(word, identity_of(Op::maximum, dtype));
    return min(rounding_shift(fixed_multiply(v[1], v[0]), v[2]) + lowest,
               cast(word, identity_of(Op::minimum, dtype)));
  });
}

Tensor byte_log_softmax(const Call& op) {
  require_output_scale(op, 1.0 / 16, 127);
  const ByteExponentials e(op[0], Affine::of_input(op, 0).scale);
  const Tensor distances = from_peak(word, op[0], std::identity());
  return map(DType::int8, {distances, map(e.sums, fixed_log)}, [&](const Exprs& v) {
    // Anything past -17 saturates, and stopping there keeps the difference within a word.
    const Expr exponent = max(rescale(-v[0], e.to_q5), -(17 << 26));
    return select(v[0] <= e.radius, max(rounding_shift(exponent - v[1], 22) + 127, -128), -128);
  });
}

/// A function over the range of an int16, with results in Q0.15: 512 straight pieces.
class Polyline {
 public:
  /// The inputs cover an interval of this `length`, and `zero` stands for 0. Each knot is moved to
  /// halve the error in the middle of its piece. All of that is in float32, as in TFLite.
  Polyline(float (*function)(float), float length, int zero) {
    constexpr int pieces = 512;
    const auto ends = [](float extent, int origin) {
      return std::pair(extent / UINT16_MAX * static_cast<float>(INT16_MIN - origin),
                       extent / UINT16_MAX * static_cast<float>(INT16_MAX - origin));
    };
    const auto [first, last] = ends(length, zero);
    const auto [lowest, highest] = ends(2, 0);
    const float step = (last - first) / pieces;
    const auto height = [&](float x) { return function(x) * (65536 / (highest - lowest)); };
    std::vector<double> knots;
    for (int i = 0; i < pieces; ++i) {
      const float x = first + static_cast<float>(i) * step;
      const float start = std::round(height(x));
      const float middle =
          std::round((height(first + static_cast<float>(i + 1) * step) + start) / 2);
      knots.push_back(start - std::round((middle - std::round(height(x + step / 2))) / 2));
    }
    knots.push_back(std::round(height(last)));
    knots_ = constant(Array::of(DType::int16, knots));
  }

  Expr operator()(const Expr& unclamped) const {
    const Expr x = clamp(unclamped, INT16_MIN, INT16_MAX);
    const Dim piece = to_dim((x >> 7) + 256);
    const Expr start = cast(word, knots_(piece));
    return start + (((cast(word, knots_(piece + 1)) - start) * (x & 127) + 64) >> 7);
  }

 private:
  Tensor knots_;
};

Tensor int16_softmax(const Call& op) {
  require_output_scale(op, 0x1p-15, 0);
  const Polyline exponential([](float x) { return std::exp(x); }, 10, INT16_MAX);
  const Polyline reciprocal([](float x) { return 1 / (1 + x); }, 1, INT16_MIN);
  const double to_table = Affine::of_input(op, 0).scale * op.real("beta") / (10.0 / UINT16_MAX);
  const Tensor weights = from_peak(DType::int16, op[0], [&](const Expr& below) {
    return exponential(rescale(-below, to_table) + INT16_MAX);
  });
  const Tensor sums = reduce_axes(Op::add, convert(word, weights), last_axis(weights));
  const Tensor scales = map(sums, [&](const Expr& sum) {
    const Expr one_to_two = (((sum << (leading_zeros(sum) - 1)) >> 13) + 1) >> 1;
    return reciprocal(one_to_two - (3 << 15));
  });
  const Tensor shifts = map(sums, [](const Expr& sum) { return 31 - leading_zeros(sum); });
  return map(DType::int16, {weights, scales, shifts}, [](const Exprs& v) {
    return min(rounding_shift(cast(word, v[0]) * v[1], v[2]), INT16_MAX);
  });
}

}  // namespace

void add_tflite_softmax_ops(OpTable& table) {
  table.tflite("SOFTMAX", "input:float32|byte|int16; beta", [](const Call& op) {
    const Tensor& x = op.ranked(0, 1, max_rank);
    if (is_quantised(op)) return x.dtype() == DType::int16 ? int16_softmax(op) : byte_softmax(op);
    return softmax(map(x, [&](const Expr& v) { return v * op.real("beta"); }), last_axis(x));
  });
  table.tflite("LOG_SOFTMAX", "input:float32|int8", [](const Call& op) {
    const Tensor& x = op.ranked(0, 1, max_rank);
    return is_quantised(op) ? byte_log_softmax(op) : log_softmax(x, last_axis(x));
  });
}

}  // namespace kpack
