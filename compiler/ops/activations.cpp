#include <numbers>

#include "compiler/ops/library.h"

namespace kpack {
namespace {

Expr softplus(const Expr& x) { return max(x, 0) + log1p(exp(-abs(x))); }

const std::map<std::string, Activation>& activations() {
  using X = const Expr&;
  static const std::map<std::string, Activation> all = {
      {"Relu", {[](X x, double, double) { return max(x, 0); }}},
      {"Sigmoid", {[](X x, double, double) { return sigmoid(x); }}},
      {"Tanh", {[](X x, double, double) { return tanh(x); }}},
      {"Softsign", {[](X x, double, double) { return x / (1 + abs(x)); }}},
      {"Softplus", {[](X x, double, double) { return softplus(x); }}},
      {"Mish", {[](X x, double, double) { return x * tanh(softplus(x)); }}},
      {"HardSwish", {[](X x, double, double) { return x * clamp(x * (1.0 / 6) + 0.5, 0, 1); }}},
      {"Swish", {[](X x, double a, double) { return x * sigmoid(x * a); }, 1, 1}},
      {"LeakyRelu", {[](X x, double a, double) { return select(x < 0, x * a, x); }, 1, 0.01}},
      {"ThresholdedRelu", {[](X x, double a, double) { return select(x > a, x, 0); }, 1, 1}},
      {"Elu", {[](X x, double a, double) { return select(x < 0, expm1(x) * a, x); }, 1, 1}},
      {"Celu", {[](X x, double a, double) { return max(x, 0) + min(expm1(x / a) * a, 0); }, 1, 1}},
      {"HardSigmoid",
       {[](X x, double a, double b) { return clamp(x * a + b, 0, 1); }, 2, 0.2, 0.5}},
      // These two exist only inside recurrent ops.
      {"Affine", {[](X x, double a, double b) { return x * a + b; }, 2, 1, 0}},
      {"ScaledTanh", {[](X x, double a, double b) { return tanh(x * b) * a; }, 2, 1, 1}},
  };
  return all;
}

using Function = std::function<Expr(const Expr&)>;

Function gelu_of(const Call& op) {
  return op.choice("approximate", {"none", "tanh"}) == "none" ? gelu : gelu_by_tanh;
}

Tensor gated(const Call& op, const Function& gate) {
  return map(op[0].dtype(), {op[0], conform(op[1], op[0].shape(), "B")},
             [&](const Exprs& x) { return gate(x[0]) * x[1]; });
}

}  // namespace

Expr sigmoid(const Expr& x) { return 1 / (1 + exp_normal(-x)); }

Expr gelu(const Expr& x) { return 0.5 * x * (1 + erf(x * (1 / std::numbers::sqrt2))); }

Expr gelu_by_tanh(const Expr& x) {
  return x *
         sigmoid(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi * (x + 0.044715 * x * x * x));
}

Activation Activation::named(const std::string& name) {
  for (const auto& [known, activation] : activations()) {
    if (lower_case(known) == lower_case(name)) return activation;
  }
  throw Error("the activation \"{}\" is unknown", name);
}

void add_activation_ops(OpTable& table) {
  for (const auto& [name, standard] : activations()) {
    if (name == "Affine" || name == "ScaledTanh") continue;
    const auto lower = [standard](const Call& op) {
      return map(op[0], Activation{standard.function, 0, op.real("alpha", standard.alpha),
                                   op.real("beta", standard.beta)});
    };
    const std::string types = name == "Relu" ? "number" : "float";
    const char* const parameters[] = {"", "; alpha", "; alpha beta"};
    table.onnx(name, "X:" + types + parameters[standard.parameter_count], lower);
    if (name == "Relu" || name == "Sigmoid" || name == "Tanh")
      table.ascend(name, "x:" + types, lower);
  }
  table.onnx("Selu", "X:float; alpha gamma", [](const Call& op) {
    return map(op[0], [&](const Expr& x) {
      return select(x > 0, x, expm1(x) * op.real("alpha", 1.6732632423543772)) *
             op.real("gamma", 1.0507009873554805);
    });
  });
  table.onnx("Gelu", "X:float; approximate",
             [](const Call& op) { return map(op[0], gelu_of(op)); });
  table.onnx("GeGLU", "A:T B:T T=float; approximate",
             [](const Call& op) { return gated(op, gelu_of(op)); });
  table.onnx("SwiGLU", "A:T B:T T=float; alpha", [](const Call& op) {
    return gated(op, Activation{Activation::named("Swish").function, 1, op.real("alpha", 1)});
  });
  table.onnx("PRelu", "X:T slope:T T=number", [](const Call& op) {
    return map(op[0].dtype(), {op[0], broadcast_to(op[1], op[0].shape())},
               [](const Exprs& x) { return select(x[0] < 0, x[0] * x[1], x[0]); });
  });
  table.onnx("Shrink", "input:number; bias lambd", [](const Call& op) {
    return map(op[0], [&](const Expr& value) {
      const Expr x = is_float(value.dtype()) ? value : cast(DType::float64, value);
      const double limit = op.real("lambd", 0.5);
      return select(x < -limit, x + op.real("bias", 0),
                    select(x > limit, x - op.real("bias", 0), 0));
    });
  });

  table.ascend("Gelu", "x:float", [](const Call& op) { return map(op[0], gelu_by_tanh); });
  table.ascend("FastGelu", "x:float", [](const Call& op) {
    return map(op[0], [](const Expr& x) { return x * sigmoid(1.702 * x); });
  });
  table.ascend("LeakyRelu", "x:float", [](const Call& op) {
    return map(op[0], Activation{Activation::named("LeakyRelu").function, 1,
                                 op.real("negative_slope", 0)});
  });
}

}  // namespace kpack
