// TFLite's elementwise ops, activations, softmax and mean.
#include <algorithm>
#include <bit>
#include <cmath>

#include "compiler/ops/tflite.h"

namespace kpack {
namespace {

using Exprs = std::vector<Expr>;

constexpr DType word = DType::int32;
enum FusedActivation : uint8_t { no_activation, relu, relu_1, relu_6 };

Affine affine_of(const TensorSpec* spec) {
  if (spec == nullptr || spec->quantization.scales.empty())
    throw Error("an integer tensor has no scale");
  return {spec->quantization.scales[0], spec->quantization.zero_points[0]};
}

bool is_quantised(const Call& op) { return size_of(op[0].dtype()) <= 2; }

double scale_ratio(const Call& op) {
  return Affine::of_input(op, 0).scale / Affine::of_output(op).scale;
}

/// A function of a byte, looked up at run time. `function` gets 0 to 255.
Tensor table_of(DType dtype, const std::function<Expr(const Expr&)>& function) {
  return compute(dtype, {256}, [&](const Index& i) { return function(to_real(word, i[0])); });
}

Tensor arithmetic(const Call& op, Op combiner) {
  return map(op[0].dtype(), op.inputs(), [&](const Exprs& x) {
    if (!is_quantised(op)) return activated(op, binary(combiner, x[0], x[1]));
    const Affine a = Affine::of_input(op, 0);
    const Affine b = Affine::of_input(op, 1);
    const double result = Affine::of_output(op).scale;
    if (combiner == Op::multiply)
      return activated(op, rescale(a.centred(x[0]) * b.centred(x[1]), a.scale * b.scale / result));
    // Both go to a common scale, with as many spare bits as a word has.
    const int spare = op[0].dtype() == DType::int16 ? 15 : 20;
    const double common = 2 * std::max(a.scale, b.scale);
    const Expr sum = binary(combiner, rescale(a.centred(x[0]) << spare, a.scale / common),
                            rescale(b.centred(x[1]) << spare, b.scale / common));
    return activated(op, rescale(sum, common / std::ldexp(result, spare)));
  });
}

Tensor rectify(const Call& op, FusedActivation kind) {
  return map(op[0], [&](const Expr& x) {
    if (!is_quantised(op)) return activated(op, x, kind);
    return activated(
        op, rescale(Affine::of_input(op, 0).centred(x), static_cast<float>(scale_ratio(op))), kind);
  });
}

Tensor leaky_relu(const Call& op) {
  const auto alpha = static_cast<float>(op.real("alpha"));
  return map(op[0], [&](const Expr& x) {
    if (!is_quantised(op)) return select(x < 0, x * alpha, x);
    const Affine input = Affine::of_input(op, 0);
    const float leak =
        static_cast<float>(input.scale) * alpha / static_cast<float>(Affine::of_output(op).scale);
    const Expr v = input.centred(x);
    return activated(
        op, select(v < 0, rescale(v, leak), rescale(v, static_cast<float>(scale_ratio(op)))));
  });
}

/// The logistic function or tanh, from the input in Q4.
Tensor s_curve(const Call& op, bool is_tanh) {
  if (!is_quantised(op))
    return map(op[0], [&](const Expr& x) { return is_tanh ? tanh(x) : sigmoid(x); });
  const Affine input = Affine::of_input(op, 0);
  const double to_q4 = std::ldexp(input.scale, 27);
  const double radius = std::floor(std::ldexp(15, 27 - static_cast<int>(Multiplier(to_q4).shift)));
  const Tensor table = table_of(DType::int8, [&](const Expr& i) {
    const Expr v = input.centred(i - 128);
    const Expr x = rescale(v, to_q4);
    const Expr reciprocal = fixed_reciprocal(fixed_exp(-abs(x), is_tanh ? 5 : 4));
    const Expr positive =
        is_tanh ? saturating_shift(reciprocal - (1 << 29), 2) : saturating_shift(reciprocal, 1);
    const Expr q0 = select(equal(x, 0), is_tanh ? 0 : 1 << 30,
                           select(x > 0, positive, is_tanh ? -positive : INT32_MAX - positive));
    const Expr stored =
        clamp(is_tanh ? rounding_shift(q0, 24) : rounding_shift(q0, 23) - 128, -128, 127);
    return select(v <= -radius, -128, select(v >= radius, 127, stored));
  });
  return map(op[0], [&](const Expr& x) { return table(to_dim(cast(word, x) + 128)); });
}

Tensor tflite_softmax(const Call& op) {
  const Tensor& x = op.ranked(0, 1, max_rank);
  const Integers axes = {x.rank() - 1};
  if (!is_quantised(op))
    return softmax(map(x, [&](const Expr& v) { return v * op.real("beta"); }), axes);

  const double to_q5 =
      std::min(std::ldexp(op.real("beta") * Affine::of_input(op, 0).scale, 26), 0x1p31 - 1);
  const double radius = std::floor(std::ldexp(31, 26 - static_cast<int>(Multiplier(to_q5).shift)));
  const Tensor table = table_of(word, [&](const Expr& below) {
    return select(below <= radius, fixed_exp(rescale(-below, to_q5), 5), 0);
  });
  const Tensor weights = map(word, {x, reduce_axes(Op::maximum, x, axes)}, [&](const Exprs& v) {
    return table(to_dim(cast(word, v[1]) - cast(word, v[0])));
  });
  // The sum is in Q12, and is 2^exponent * (1 + fraction).
  const Tensor sums = reduce_axes(Op::add, weights, axes,
                                  [](const Expr& weight) { return rounding_shift(weight, 12); });
  const auto exponent = [](const Expr& sum) {
    Expr count = literal(word, 0);
    for (int bit = 20; bit < 31; ++bit) count = count + cast(word, sum >= 1 << bit);
    return count;
  };
  const Tensor scales = map(sums, [&](const Expr& sum) {
    return saturating_shift(fixed_reciprocal((sum << (12 - exponent(sum))) ^ INT32_MIN), 1);
  });
  const DType dtype = output_dtype(op);
  return map(dtype, {weights, scales, map(sums, exponent)}, [&](const Exprs& v) {
    const Expr lowest = cast(word, identity_of(Op::maximum, dtype));
    return min(
        rounding_shift(fixed_multiply(v[1], v[0]), min(v[2] + 31 - bits_of(dtype), 31)) + lowest,
        -1 - lowest);
  });
}

Tensor tflite_mean(const Call& op) {
  const Tensor& x = op[0];
  Integers axes = op.known_integers(1);
  for (int64_t& axis : axes) axis = normalise_axis(axis, x.rank());
  Tensor result;
  if (is_quantised(op)) {
    const Tensor sums = reduce_axes(
        Op::add,
        map(word, {x}, [&](const Exprs& v) { return Affine::of_input(op, 0).centred(v[0]); }),
        axes);
    // The division by the count goes into the multiplier.
    const int64_t count = std::max<int64_t>((x.size() / sums.size()).constant(), 1);
    const Multiplier multiplier(scale_ratio(op));
    const auto extra =
        std::min<int64_t>({static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(count))) - 1,
                           32, 31 + multiplier.shift});
    result = map(x.dtype(), {sums}, [&](const Exprs& v) {
      return activated(op, rescale(v[0], Expr(word, {(multiplier.significand << extra) / count}),
                                   Expr(word, {multiplier.shift - extra})));
    });
  } else {
    result = mean(x, axes);
  }
  return op.flag("keep_dims") ? result : drop_axes(result, axes);
}

Tensor quantize(const Call& op) {
  return map(output_dtype(op), {op[0]}, [&](const Exprs& x) {
    if (!is_float(op[0].dtype()))
      return activated(op, rescale(Affine::of_input(op, 0).centred(x[0]), scale_ratio(op)));
    return activated(
        op, cast(word, clamp(round_away(x[0] / Affine::of_output(op).scale), -0x1p30, 0x1p30)));
  });
}

}  // namespace

Affine Affine::of_input(const Call& op, size_t input) { return affine_of(op.input_spec(input)); }

Affine Affine::of_output(const Call& op) { return affine_of(op.output_spec(0)); }

DType output_dtype(const Call& op) {
  if (op.output_spec(0) == nullptr || op.output_spec(0)->dtype == DType::none)
    throw Error("the type of its output is not supported");
  return op.output_spec(0)->dtype;
}

Expr activated(const Call& op, const Expr& value, std::optional<int64_t> activation) {
  const int64_t kind = activation.value_or(op.integer("activation", no_activation));
  if (kind > relu_6) throw Error("the fused activation {} is not supported", kind);
  const double low = kind == no_activation ? -HUGE_VAL : kind == relu_1 ? -1 : 0;
  const double high = kind == relu_1 ? 1 : kind == relu_6 ? 6 : HUGE_VAL;
  const DType dtype = output_dtype(op);
  if (is_float(value.dtype()) || size_of(dtype) > 2) return clamp(value, low, high);
  const Affine result = Affine::of_output(op);
  const auto stored = [&](double real) {
    return cast(word, literal(dtype, std::round(static_cast<float>(real / result.scale)) +
                                         static_cast<float>(result.zero)));
  };
  return clamp(value + result.zero, stored(low), stored(high));
}

void add_tflite_math_ops(OpTable& table) {
  const std::string input = "input:float32|int8|int16";
  const std::string pair = "a:T b:T T=float32|signed";
  for (const auto& [name, combiner] :
       {std::pair("ADD", Op::add), {"SUB", Op::subtract}, {"MUL", Op::multiply}}) {
    table.tflite(name, pair, [combiner](const Call& op) { return arithmetic(op, combiner); });
  }
  for (const auto& [name, combiner] :
       {std::pair("MAXIMUM", Op::maximum), {"MINIMUM", Op::minimum}}) {
    table.tflite(name, pair, [combiner](const Call& op) { return zip(combiner, op[0], op[1]); });
  }
  for (const auto& [name, kind] :
       {std::pair("RELU", relu), {"RELU_N1_TO_1", relu_1}, {"RELU6", relu_6}}) {
    table.tflite(name, input, [kind](const Call& op) { return rectify(op, kind); });
  }
  table.tflite("LEAKY_RELU", input, leaky_relu);
  table.tflite("LOGISTIC", "input:float32|int8", [](const Call& op) { return s_curve(op, false); });
  table.tflite("TANH", "input:float32|int8", [](const Call& op) { return s_curve(op, true); });
  table.tflite("HARD_SWISH", "input:float32",
               [](const Call& op) { return map(op[0], Activation::named("HardSwish")); });
  table.tflite("SOFTMAX", "input:float32|int8", tflite_softmax);
  table.tflite("MEAN", input + " axes:int32", tflite_mean);
  table.tflite("QUANTIZE", input + "|uint8", quantize);
  table.tflite("DEQUANTIZE", "input:byte|int16|float16", [](const Call& op) {
    if (is_float(op[0].dtype())) return widen(op[0]);
    const Affine input = Affine::of_input(op, 0);
    if (op.input_spec(0)->quantization.scales.size() > 1)
      throw Error("a scale for each channel is not supported");
    return map(DType::float32, {op[0]}, [&](const Exprs& x) {
      return cast(DType::float32, input.centred(x[0])) * input.scale;
    });
  });
}

}  // namespace kpack
