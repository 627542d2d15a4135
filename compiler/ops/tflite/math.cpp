// TFLite's elementwise arithmetic, comparisons and conversions.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "compiler/ops/tflite/fixed_functions.h"
#include "compiler/ops/tflite/tflite.h"

namespace kpack {
namespace {

/// Two quantised operands on one scale, with `spare` more bits than they had.
struct Aligned {
  Aligned(const Call& op, const Exprs& x, int spare) {
    const Affine first = Affine::of_input(op, 0);
    const Affine second = Affine::of_input(op, 1);
    const double common = 2 * std::max(first.scale, second.scale);
    const auto aligned = [&](const Affine& affine, const Expr& value) {
      const bool is_halved = 2 * affine.scale == common && spare > 0;
      return is_halved ? affine.centred(value) << (spare - 1)
                       : rescale(affine.centred(value) << spare, affine.scale / common);
    };
    a = aligned(first, x[0]);
    b = aligned(second, x[1]);
    scale = std::ldexp(common, -spare);
  }

  Expr a;
  Expr b;
  double scale;
};

Expr quantised_sum(const Call& op, Op combiner, const Exprs& x) {
  const Aligned terms(op, x, op[0].dtype() == DType::int16 ? 15 : 20);
  return rescale(binary(combiner, terms.a, terms.b), terms.scale / Affine::of_output(op).scale);
}

Expr quantised_product(const Call& op, const Exprs& x) {
  const Affine a = Affine::of_input(op, 0);
  const Affine b = Affine::of_input(op, 1);
  return rescale(a.centred(x[0]) * b.centred(x[1]),
                 a.scale * b.scale / Affine::of_output(op).scale);
}

/// The dividend, shifted up as far as it goes, times the divisor's reciprocal. A quotient far
/// below one step is zero; TFLite shifts it by more than a word has, and gives nonsense.
Expr quantised_quotient(const Call& op, const Exprs& x) {
  const Affine a = Affine::of_input(op, 0);
  const Affine b = Affine::of_input(op, 1);
  const Multiplier multiplier(a.scale / (b.scale * Affine::of_output(op).scale));
  const Expr dividend = select(b.centred(x[1]) < 0, -a.centred(x[0]), a.centred(x[0]));
  const Expr divisor = abs(b.centred(x[1]));
  const Expr headroom = leading_zeros(dividend ^ (dividend >> 31)) - 1;
  const Expr quotient = fixed_multiply(dividend << headroom, normalised_reciprocal(divisor));
  const Expr bits = 31 - leading_zeros(divisor) + headroom - multiplier.shift;
  const Expr scaled = fixed_multiply(quotient, Expr(word, {multiplier.significand}));
  return select(equal(divisor, 0) || bits > 31, 0, rounding_shift(scaled, clamp(bits, 0, 31)));
}

Tensor arithmetic(const Call& op, Op combiner) {
  return map(op[0].dtype(), op.inputs(), [&](const Exprs& x) {
    return activated(op, !is_quantised(op)          ? binary(combiner, x[0], x[1])
                         : combiner == Op::multiply ? quantised_product(op, x)
                         : combiner == Op::divide   ? quantised_quotient(op, x)
                                                    : quantised_sum(op, combiner, x));
  });
}

Tensor squared_difference(const Call& op) {
  return map(op[0].dtype(), op.inputs(), [&](const Exprs& x) {
    if (!is_quantised(op)) return (x[0] - x[1]) * (x[0] - x[1]);
    const Aligned terms(op, x, op[0].dtype() == DType::int16 ? 0 : 7);
    return activated(op, rescale((terms.a - terms.b) * (terms.a - terms.b),
                                 terms.scale * terms.scale / Affine::of_output(op).scale));
  });
}

Tensor absolute(const Call& op) {
  return map(op[0], [&](const Expr& x) {
    if (!is_quantised(op) || op.input_spec(0)->quantization.scales.empty()) return abs(x);
    return activated(op, rescale(abs(Affine::of_input(op, 0).centred(x)), scale_ratio(op)));
  });
}

/// Where TFLite Micro stops at a negative input, this gives what it does for zero.
Tensor inverse_root(const Call& op) {
  if (!is_quantised(op)) return map(op[0], [](const Expr& x) { return 1 / sqrt(x); });
  const Affine input = Affine::of_input(op, 0);
  const Multiplier multiplier(1 / (std::sqrt(input.scale) * Affine::of_output(op).scale));
  const auto function = [&](const Expr& v) {
    constexpr int fraction_bits = 20;
    const auto [significand, shift] = fixed_inverse_root(v);
    const Expr root = rescale(literal(word, 1), significand, shift + fraction_bits);
    return activated(op, select(v <= 0, 1 << 16,
                                rescale(root, Expr(word, {multiplier.significand}),
                                        Expr(word, {multiplier.shift - fraction_bits}))));
  };
  if (op[0].dtype() == DType::int8) return look_up(op, function);
  return map(op[0], [&](const Expr& x) { return function(input.centred(x)); });
}

using Comparison = std::function<Expr(const Expr&, const Expr&)>;

/// Quantised values are compared as reals with 8 bits of fraction.
Tensor compare(const Call& op, const Comparison& comparison) {
  const auto operand = [&](size_t input, const Expr& x) {
    if (!is_quantised(op) || op.input_spec(input)->quantization.scales.empty()) return x;
    const Affine affine = Affine::of_input(op, input);
    return rescale(affine.centred(x) << 8, affine.scale);
  };
  if (op.input_spec(0)->quantization.scales.empty() !=
          op.input_spec(1)->quantization.scales.empty() &&
      is_quantised(op))
    throw Error("only one of the inputs has a scale");
  return map(DType::boolean, op.inputs(),
             [&](const Exprs& x) { return comparison(operand(0, x[0]), operand(1, x[1])); });
}

/// The scales or the zero points of a tensor of this shape, as they broadcast against it.
template <typename Number>
Tensor spread(DType dtype, const std::vector<Number>& values, int64_t axis, const Shape& shape) {
  if (values.empty()) throw Error("an integer tensor has no scale");
  const Tensor list = constant(Array::of(dtype, values));
  if (values.size() == 1) return reshape(list, {});
  axis = normalise_axis(axis, std::ssize(shape));
  return reshape(conform(list, {at(shape, axis)}, "the scales"),
                 join(at(shape, axis), Shape(part(shape, axis + 1).size(), 1)));
}

/// Input 0, and the scales and zero points that go with it.
Tensors with_quantization(const Call& op, const Quantization& given) {
  return {op[0], spread(DType::float32, given.scales, given.axis, op[0].shape()),
          spread(word, given.zero_points, given.axis, op[0].shape())};
}

Tensor quantize(const Call& op) {
  const DType dtype = output_dtype(op);
  if (!is_integer(dtype) || size_of(dtype) > 4)
    throw Error("the output must be an integer of at most 32 bits");
  const auto stored = [&](const Expr& x) {
    return dtype == word ? x
                         : clamp(x, cast(word, identity_of(Op::maximum, dtype)),
                                 cast(word, identity_of(Op::minimum, dtype)));
  };
  if (is_float(op[0].dtype())) {
    return map(dtype, with_quantization(op, op.output_spec(0)->quantization), [&](const Exprs& v) {
      return stored(cast(word, clamp(round_away(v[0] / v[1]), -0x1p30, 0x1p30)) + v[2]);
    });
  }
  return map(dtype, {op[0]}, [&](const Exprs& x) {
    return stored(rescale(Affine::of_input(op, 0).centred(x[0]), scale_ratio(op)) +
                  Affine::of_output(op).zero);
  });
}

Tensor dequantize(const Call& op) {
  if (is_float(op[0].dtype())) return widen(op[0]);
  return map(DType::float32, with_quantization(op, op.input_spec(0)->quantization),
             [](const Exprs& v) { return cast(DType::float32, cast(word, v[0]) - v[2]) * v[1]; });
}

/// Of the point (x, y), from -pi to pi.
Expr angle(const Expr& y, const Expr& x) {
  const Expr slope = select(equal(abs(y), abs(x)), cast(y.dtype(), !equal(y, 0)), abs(y / x));
  const Expr is_left = copysign(literal(x.dtype(), 1), x) < 0;
  return copysign(select(is_left, std::numbers::pi - atan(slope), atan(slope)), y);
}

/// These mean what an ONNX op does, on the types that have no scale.
void add_plain_ops(OpTable& table) {
  const char* real = "input:float32";
  const char* pair = "a:T b:T T=float32|index";
  const std::tuple<const char*, const char*, const char*> ops[] = {
      {"ADD_N", "Sum", "inputs:T* T=float32|index"},
      {"BITWISE_XOR", "BitwiseXor", "a:T b:T T=integer"},
      {"CEIL", "Ceil", real},
      {"COS", "Cos", real},
      {"EXP", "Exp", real},
      {"FLOOR", "Floor", real},
      {"FLOOR_MOD", "Mod", pair},
      {"LOG", "Log", real},
      {"LOGICAL_AND", "And", "a:bool b:bool"},
      {"LOGICAL_NOT", "Not", "input:bool"},
      {"LOGICAL_OR", "Or", "a:bool b:bool"},
      {"NEG", "Neg", "input:float32|index"},
      {"POW", "Pow", pair},
      {"ROUND", "Round", real},
      {"SELECT_V2", "Where", "condition:bool a:T b:T"},
      {"SIGN", "Sign", "input:float32|float64|int32"},
      {"SIN", "Sin", real},
      {"SQRT", "Sqrt", real}};
  for (const auto& [name, onnx_name, signature] : ops)
    table.tflite(name, signature, table.find(Dialect::onnx, onnx_name)->lower);
  table.tflite("SELECT", "condition:bool a:T b:T", table.find(Dialect::ascend, "Select")->lower);
  table.tflite("SQUARE", real, table.find(Dialect::ascend, "Square")->lower);
  table.tflite("FLOOR_DIV", pair, [](const Call& op) {
    return map(op[0].dtype(), op.inputs(),
               [](const Exprs& x) { return floored_quotient(x[0], x[1]); });
  });
  table.tflite("RIGHT_SHIFT", "a:T b:T T=integer",
               [](const Call& op) { return zip(Op::shift_right, op[0], op[1]); });
  table.tflite("ATAN2", "y:T x:T T=float32|float64", [](const Call& op) {
    return map(op[0].dtype(), op.inputs(), [](const Exprs& v) { return angle(v[0], v[1]); });
  });
  table.tflite("CAST", "input:any; in_data_type out_data_type",
               [](const Call& op) { return cast(output_dtype(op), op[0]); });
}

void add_comparisons(OpTable& table) {
  const std::pair<const char*, Comparison> comparisons[] = {
      {"EQUAL", [](const Expr& a, const Expr& b) { return equal(a, b); }},
      {"NOT_EQUAL", [](const Expr& a, const Expr& b) { return !equal(a, b); }},
      {"LESS", std::less()},
      {"LESS_EQUAL", std::less_equal()},
      {"GREATER", std::greater()},
      {"GREATER_EQUAL", std::greater_equal()}};
  for (const auto& [name, comparison] : comparisons) {
    table.tflite(name, "a:T b:T T=float32|signed|uint8|bool",
                 [comparison](const Call& op) { return compare(op, comparison); });
  }
}

}  // namespace

void add_tflite_math_ops(OpTable& table) {
  const std::string input = "input:float32|int8|int16";
  const std::string pair = "a:T b:T T=float32|signed|uint8";
  for (const auto& [name, combiner] : {std::pair("ADD", Op::add),
                                       {"SUB", Op::subtract},
                                       {"MUL", Op::multiply},
                                       {"DIV", Op::divide}}) {
    const bool is_sum = combiner == Op::add || combiner == Op::subtract;
    table.tflite(name, pair + (is_sum ? "; activation pot_scale_int16" : "; activation"),
                 [combiner](const Call& op) { return arithmetic(op, combiner); });
  }
  for (const auto& [name, combiner] :
       {std::pair("MAXIMUM", Op::maximum), {"MINIMUM", Op::minimum}}) {
    table.tflite(name, pair, [combiner](const Call& op) { return zip(combiner, op[0], op[1]); });
  }
  table.tflite("SQUARED_DIFFERENCE", pair, squared_difference);
  table.tflite("ABS", "input:float32|signed", absolute);
  table.tflite("RSQRT", input, inverse_root);
  table.tflite("QUANTIZE", input + "|uint8|int32", quantize);
  table.tflite("DEQUANTIZE", "input:byte|int16|float16", dequantize);
  add_plain_ops(table);
  add_comparisons(table);
}

}  // namespace kpack
