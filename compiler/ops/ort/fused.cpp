// Products and convolutions with what surrounds them, and the Gelus.
#include "compiler/ops/ort/standard.h"

namespace kpack {
namespace {

Tensor fused_conv(const Call& op) {
  const Tensor y =
      plus_bias(apply_standard(op, "Conv", {op[0], op[1], op.optional(2)}, op.attributes())[0],
                op.optional(3));
  if (!op.has("activation")) return y;
  const std::string activation = op.choice(
      "activation", {"Relu", "Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "Sigmoid", "Tanh"});
  const std::vector<double> values = op.reals("activation_params", std::vector<double>{});
  const std::vector<std::string> names = activation == "Clip"
                                             ? std::vector<std::string>{"min", "max"}
                                             : std::vector<std::string>{"alpha", "beta"};
  Attributes parameters;
  for (size_t i = 0; i < std::min(values.size(), names.size()); ++i)
    parameters[names[i]] = std::vector{values[i]};
  return apply_standard(op, activation, {y}, parameters)[0];
}

Tensor fused_gemm(const Call& op) {
  const Tensor y = apply_standard(op, "Gemm", op.inputs(), op.attributes())[0];
  if (!op.has("activation")) return y;
  Attributes parameters;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (op.has("activation_" + name)) parameters[name] = op.reals("activation_" + name);
  }
  const std::string activation =
      op.choice("activation", {"Relu", "Elu", "HardSigmoid", "LeakyRelu", "Selu", "Sigmoid",
                               "Softplus", "Softsign", "Tanh", "ThresholdedRelu"});
  return apply_standard(op, activation, {y}, parameters)[0];
}

/// With transBatch, an operand's first axis is its rows, and the batch follows it.
Tensor fused_matmul(const Call& op) {
  const auto operand = [&](size_t input, const std::string& letter) {
    Tensor x = op.ranked(input, op.flag("transBatch" + letter) ? 3 : 1, max_rank);
    if (op.flag("transBatch" + letter)) {
      Integers order = axes_from(1, x.rank());
      order.insert(order.end() - 1, 0);
      x = transpose(x, order);
    }
    return op.flag("trans" + letter) && x.rank() > 1 ? swap_last_axes(x) : x;
  };
  const Tensor a = operand(0, "A");
  const Tensor product = matmul(a, operand(1, "B"));
  return convert(a.dtype(), map(product, [&](const Expr& x) { return x * op.real("alpha", 1); }));
}

OpTable::Lower biased(Expr (*function)(const Expr&)) {
  return [=](const Call& op) {
    return convert(op[0].dtype(), map(plus_bias(widen(op[0]), op.optional(1)), function));
  };
}

}  // namespace

void add_ort_fused_ops(OpTable& table) {
  add_ort_other_ops(table);
  table.custom("com.microsoft.FusedConv",
               "X:T W:T B:T? Z:T? T=float; activation activation_params auto_pad dilations group "
               "kernel_shape pads strides",
               fused_conv);
  table.custom("com.microsoft.FusedGemm",
               "A:T B:T C:T? T=float; activation activation_alpha activation_beta activation_gamma "
               "alpha beta transA transB",
               fused_gemm);
  table.custom("com.microsoft.FusedMatMul",
               "A:T B:T T=float; alpha transA transB transBatchA transBatchB", fused_matmul);
  table.custom("com.microsoft.TransposeMatMul", "A:T B:T T=float; alpha transA transB",
               fused_matmul);
  table.custom("com.microsoft.Gelu", "X:float", biased(gelu));
  table.custom("com.microsoft.BiasGelu", "A:T B:T T=float", biased(gelu));
  table.custom("com.microsoft.FastGelu", "X:T bias:T? T=float", biased(gelu_by_tanh));
  table.custom("com.microsoft.QuickGelu", "X:float; alpha", [](const Call& op) {
    return map(op[0], [&](const Expr& x) { return x * sigmoid(x * op.real("alpha", 1.702)); });
  });
}

}  // namespace kpack
