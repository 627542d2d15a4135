#include <cmath>

#include "compiler/frontend/tflite_reference.h"
#include "compiler/ops/tflite/fixed_functions.h"
#include "compiler/ops/tflite/tflite.h"

namespace kpack {
namespace {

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

Tensor parametric_relu(const Call& op) {
  if (is_float(op[0].dtype()) != is_float(op[1].dtype()))
    throw Error("the input and alpha must both be quantised, or neither");
  return map(op[0].dtype(), op.inputs(), [&](const Exprs& x) {
    if (!is_quantised(op)) return select(x[0] < 0, x[0] * x[1], x[0]);
    const Affine input = Affine::of_input(op, 0);
    const Affine alpha = Affine::of_input(op, 1);
    const Expr v = input.centred(x[0]);
    const Expr leaked =
        rescale(v * alpha.centred(x[1]), input.scale * alpha.scale / Affine::of_output(op).scale);
    return activated(op, select(v < 0, leaked, rescale(v, scale_ratio(op))));
  });
}

/// A function of reals. Bytes go through it in float32, and are rounded to the nearest step.
Tensor by_reals(const Call& op, const std::function<Expr(const Expr&)>& function) {
  if (!is_quantised(op)) return map(op[0], function);
  return look_up(op, [&](const Expr& v) {
    const Expr x = cast(DType::float32, v) * Affine::of_input(op, 0).scale;
    const Expr steps = function(x) * (1 / Affine::of_output(op).scale);
    return activated(op, cast(word, clamp(round_away(steps), -0x1p30, 0x1p30)));
  });
}

Tensor exponential_linear(const Call& op) {
  if (!is_quantised(op)) return map(op[0], Activation::named("Elu"));
  return by_reals(op, [](const Expr& x) { return select(x < 0, exp(x) - 1, x); });
}

/// The logistic function or tanh of an int8, from the input in Q4.
Tensor byte_s_curve(const Call& op, bool is_tanh) {
  require_output_scale(op, is_tanh ? 0x1p-7 : 0x1p-8, is_tanh ? 0 : -128);
  const double to_q4 = std::ldexp(Affine::of_input(op, 0).scale, 27);
  const double radius = std::floor(std::ldexp(15, 27 - static_cast<int>(Multiplier(to_q4).shift)));
  return look_up(op, [&](const Expr& v) {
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
}

Tensor s_curve(const Call& op, bool is_tanh) {
  const bool is_as_in_litert = op.opset() == litert_opset && op[0].dtype() == DType::int8;
  if (!is_quantised(op) || op[0].dtype() == DType::uint8 || is_as_in_litert)
    return by_reals(op, [&](const Expr& x) { return is_tanh ? tanh(x) : sigmoid(x); });
  if (op[0].dtype() == DType::int8) return byte_s_curve(op, is_tanh);
  require_output_scale(op, 0x1p-15, 0);
  // A scale that is nearly 2^-12, or for tanh 2^-11, counts as just that.
  double scale = Affine::of_input(op, 0).scale;
  for (const int power : {-12, is_tanh ? -11 : -12}) {
    if (std::abs(std::log2(scale) - power) < 1e-3) scale = std::ldexp(1, power);
  }
  return map(op[0], [&](const Expr& x) {
    return (is_tanh ? tanh_of_int16 : logistic_of_int16)(cast(word, x), scale);
  });
}

/// An int16 times the top 16 bits of a significand, with ties up.
Expr short_multiply(const Expr& x, const Multiplier& multiplier) {
  const int64_t top = std::min<int64_t>((multiplier.significand + (1 << 15)) >> 16, INT16_MAX);
  return (x * top + (1 << 14)) >> 15;
}

/// x times a ramp from 0 at -3 to 1 at 3. For bytes, all of it is in 16-bit fixed point.
Tensor hard_swish(const Call& op) {
  if (!is_quantised(op)) return map(op[0], Activation::named("HardSwish"));
  const float fine_scale = static_cast<float>(Affine::of_input(op, 0).scale) / 128;
  const Multiplier to_output(fine_scale / static_cast<float>(Affine::of_output(op).scale));
  const Multiplier to_ramp(fine_scale / (3.0F / 32768));
  if (to_output.shift > 0) throw Error("the output's scale must be over 1/128 of the input's");
  const auto shifted_up = [](const Expr& x, int64_t bits) {
    return clamp(x << std::clamp<int64_t>(bits, 0, 16), INT16_MIN, INT16_MAX);
  };
  return look_up(op, [&](const Expr& v) {
    const Expr fine = v << 7;
    Expr ramp = short_multiply(shifted_up(fine, to_ramp.shift - 1), to_ramp);
    ramp = to_ramp.shift > 0 ? shifted_up(ramp, 1) : rounding_shift(ramp, -to_ramp.shift);
    const Expr product = ((ramp + (1 << 15)) >> 1) * short_multiply(fine, to_output) / (1 << 15);
    return activated(op, rounding_shift(product, -to_output.shift));
  });
}

}  // namespace

void add_tflite_activation_ops(OpTable& table) {
  const std::string input = "input:float32|byte|int16";
  for (const auto& [name, kind] :
       {std::pair("RELU", relu), {"RELU_N1_TO_1", relu_1}, {"RELU6", relu_6}}) {
    table.tflite(name, input, [kind](const Call& op) { return rectify(op, kind); });
  }
  table.tflite("LEAKY_RELU", input + "; alpha", leaky_relu);
  table.tflite("PRELU", input + " alpha:float32|byte|int16", parametric_relu);
  table.tflite("LOGISTIC", input, [](const Call& op) { return s_curve(op, false); });
  table.tflite("TANH", input, [](const Call& op) { return s_curve(op, true); });
  table.tflite("HARD_SWISH", "input:float32|byte", hard_swish);
  table.tflite("ELU", "input:float32|int8", exponential_linear);
  table.tflite("GELU", "input:float32|byte; approximate", [](const Call& op) {
    return by_reals(op, op.flag("approximate") ? gelu_by_tanh : gelu);
  });
}

}  // namespace kpack
