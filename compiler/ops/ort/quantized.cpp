// Ops on bytes. A quantised operand is three inputs in a row: its values, scale and zero point.
#include <algorithm>

#include "compiler/ops/ort/standard.h"
#include "compiler/ops/recurrent.h"

namespace kpack {
namespace {

Tensor real_input(const Call& op, size_t first) {
  return apply_standard(op, "DequantizeLinear",
                        {op[first], op[first + 1], op.optional(first + 2)})[0];
}

/// By the inputs `scale` and `scale + 1`. With no zero point, the type is that of input 0.
Tensor quantised(const Call& op, const Tensor& x, size_t scale) {
  return apply_standard(
      op, "QuantizeLinear",
      {x, op[scale], op.has(scale + 1) ? op[scale + 1] : fill(op[0].dtype(), {}, 0)})[0];
}

/// Applies `function` to `x` with the channels second, wherever the op has them.
Tensor with_channels_first(bool is_last, const Tensor& x,
                           const std::function<Tensor(const Tensor&)>& function) {
  if (!is_last) return function(x);
  if (x.rank() < 3) throw Error("the input must have rank 3 or more");
  Integers there = axes_from(0, x.rank());
  Integers back = there;
  std::rotate(there.begin() + 1, there.end() - 1, there.end());
  std::rotate(back.begin() + 1, back.begin() + 2, back.end());
  return transpose(function(transpose(x, there)), back);
}

/// A standard op of one input, between a dequantisation and a quantisation.
OpTable::Lower on_reals(const std::string& type) {
  return [=](const Call& op) {
    return with_channels_first(op.flag("channels_last"), real_input(op, 0), [&](const Tensor& x) {
      return quantised(op, apply_standard(op, type, {x}, op.attributes())[0], 3);
    });
  };
}

/// A standard op whose first input and result may have their channels last.
OpTable::Lower in_layout(const std::string& type, bool is_last_by_default) {
  return [=](const Call& op) {
    return with_channels_first(op.flag("channels_last", is_last_by_default), op[0],
                               [&](const Tensor& x) {
                                 Tensors inputs = op.inputs();
                                 inputs[0] = x;
                                 return apply_standard(op, type, inputs, op.attributes())[0];
                               });
  };
}

/// By ratios of the scales, as ONNX Runtime has it. Calibrated scales are often in simple ratios,
/// so exact ties are common, and going through real numbers would break them at random.
Tensor arithmetic(const Call& op, Op combiner) {
  const auto zero = [&](size_t input) {
    return cast(DType::float32, op.has(input) ? op.scalar(input) : Expr(0));
  };
  const auto scalar = [](const Expr& value) { return fill(DType::float32, {}, value); };
  const Tensor first =
      scalar((combiner == Op::add ? op.scalar(1) : op.scalar(1) * op.scalar(4)) / op.scalar(6));
  const Tensor second = scalar(op.scalar(4) / op.scalar(6));
  return map(op[0].dtype(), {op[0], op[3]}, [&](const Exprs& v) {
    const Expr a = cast(DType::float32, v[0]) - zero(2);
    const Expr b = cast(DType::float32, v[1]) - zero(5);
    return round((combiner == Op::add ? a * first() + b * second() : a * b * first()) + zero(7));
  });
}

Tensor quantised_softmax(const Call& op) {
  const int64_t axis = op.axis("axis", -1);
  const Integers axes = axes_from(axis, op.integer("opset") >= 13 ? axis + 1 : op[0].rank());
  return quantised(op, softmax(real_input(op, 0), axes), 3);
}

Tensor quantised_concat(const Call& op) {
  Tensors parts;
  for (size_t first = 2; first < op.inputs().size(); first += 3)
    parts.push_back(quantised(op, real_input(op, first), 0));
  return apply_standard(op, "Concat", parts, op.attributes())[0];
}

Tensor quantised_gemm(const Call& op) {
  const auto operand = [&](size_t input, const char* flag) {
    return op.flag(flag) ? swap_last_axes(op.ranked(input, 2)) : op.ranked(input, 2);
  };
  const Tensor sums =
      plus_bias(apply_standard(op, "MatMulInteger",
                               {operand(0, "transA"), operand(3, "transB"), op[2], op[5]})[0],
                op.optional(6));
  const Tensor y =
      map(DType::float32, {sums, reshape(op[1], {}), broadcast_to(op[4], {sums.dim(1)})},
          [&](const Exprs& v) {
            return cast(DType::float32, v[0]) * (v[1] * v[2] * op.real("alpha", 1));
          });
  return op.has(7) ? quantised(op, y, 7) : y;
}

Tensor dynamic_product(const Call& op) {
  const Tensors a = apply_standard(op, "DynamicQuantizeLinear", {op[0]});
  return plus_bias(dequantized_product(op, a, {op[1], op[2], op.optional(3)}), op.optional(4));
}

/// The weights have a scale for each direction or each of its columns. The inputs are rounded to
/// bytes all at once, and the hidden state on each step.
Tensors quantised_lstm(const Call& op) {
  return lstm(op, [&](const Tensor& x, size_t input, int64_t direction) {
    const Dim& directions = op[input].dim(0);
    const auto parameter = [&](size_t i) {
      return pick(reshape(op[i], {directions, op[i].size() / directions}), 0, direction);
    };
    const size_t scale = input == 1 ? 8 : 10;
    return dequantized_product(
        op, apply_standard(op, "DynamicQuantizeLinear", {x}),
        {pick(op[input], 0, direction), parameter(scale), parameter(scale + 1)});
  });
}

void add_linear_ops(OpTable& table) {
  const std::string one =
      "X:T x_scale:float32 x_zero_point:T? y_scale:float32 y_zero_point:T? T=byte";
  table.custom("com.microsoft.QLinearSigmoid", one, on_reals("Sigmoid"));
  table.custom("com.microsoft.QLinearLeakyRelu", one + "; alpha", on_reals("LeakyRelu"));
  table.custom("com.microsoft.QLinearSoftmax", one + "; axis opset", quantised_softmax);
  table.custom("com.microsoft.QLinearGlobalAveragePool", one + "; channels_last",
               on_reals("GlobalAveragePool"));
  table.custom(
      "com.microsoft.QLinearAveragePool",
      one + "; auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides",
      on_reals("AveragePool"));
  for (const auto& [name, combiner] : {std::pair("Add", Op::add), {"Mul", Op::multiply}}) {
    table.custom(fmt::format("com.microsoft.QLinear{}", name),
                 "A:T a_scale:float32 a_zero_point:T? B:T b_scale:float32 b_zero_point:T? "
                 "c_scale:float32 c_zero_point:T? T=byte",
                 [combiner](const Call& op) { return arithmetic(op, combiner); });
  }
  table.custom(
      "com.microsoft.QLinearWhere",
      "condition:bool X:T x_scale:float32 x_zero_point:T Y:T y_scale:float32 y_zero_point:T "
      "z_scale:float32 z_zero_point:T T=byte",
      [](const Call& op) {
        return quantised(
            op, apply_standard(op, "Where", {op[0], real_input(op, 1), real_input(op, 4)})[0], 7);
      });
  table.custom("com.microsoft.QLinearConv",
               table.find(Dialect::onnx, "QLinearConv")->signature + " channels_last",
               in_layout("QLinearConv", false));
  table.custom("com.microsoft.NhwcMaxPool",
               "x:byte; auto_pad ceil_mode dilations kernel_shape pads strides",
               in_layout("MaxPool", true));
  table.custom("com.microsoft.QLinearConcat",
               "y_scale:float32 y_zero_point:byte inputs:byte|float32*; axis", quantised_concat);
}

}  // namespace

void add_ort_quantized_ops(OpTable& table) {
  add_linear_ops(table);
  table.custom("com.microsoft.QuantizeLinear",
               "x:T y_scale:T y_zero_point:integer|narrow? T=float; axis",
               table.find(Dialect::onnx, "QuantizeLinear")->lower);
  table.custom("com.microsoft.DequantizeLinear",
               "x:T x_scale:float x_zero_point:T? T=integer|narrow; axis",
               table.find(Dialect::onnx, "DequantizeLinear")->lower);
  table.custom("com.microsoft.QGemm",
               "A:byte a_scale:T a_zero_point:byte B:byte b_scale:T b_zero_point:byte C:int32? "
               "y_scale:T? y_zero_point:byte? T=float32; alpha transA transB",
               quantised_gemm);
  table.custom(
      "com.microsoft.MatMulIntegerToFloat",
      "A:byte B:byte a_scale:T b_scale:T a_zero_point:byte? b_zero_point:byte? bias:T? T=float",
      [](const Call& op) {
        const Tensor product =
            dequantized_product(op, {op[0], op[2], op.optional(4)}, {op[1], op[3], op.optional(5)});
        return convert(op[2].dtype(), plus_bias(product, op.optional(6)));
      });
  table.custom("com.microsoft.DynamicQuantizeMatMul",
               "A:T B:byte b_scale:T b_zero_point:byte? bias:T? T=float32", dynamic_product);
  table.custom(
      "com.microsoft.DynamicQuantizeLSTM",
      "X:T W:byte R:byte B:T? sequence_lens:int32? initial_h:T? initial_c:T? P:T? w_scale:T "
      "w_zero_point:byte r_scale:T r_zero_point:byte T=float32; activation_alpha activation_beta "
      "activations clip direction hidden_size input_forget",
      quantised_lstm);
}

}  // namespace kpack
