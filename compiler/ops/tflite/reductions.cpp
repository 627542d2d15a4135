#include <algorithm>

#include "compiler/ops/tflite/fixed_functions.h"
#include "compiler/ops/tflite/tflite.h"

namespace kpack {
namespace {

using Reduction = std::function<Tensor(const Call&, const Integers& axes)>;

/// An axis may be listed twice.
OpTable::Lower along_axes(const Reduction& reduction) {
  return [=](const Call& op) {
    Integers axes = op.known_integers(1);
    for (int64_t& axis : axes) axis = normalise_axis(axis, op[0].rank());
    const Tensor result = convert(op[0].dtype(), reduction(op, axes));
    return op.flag("keep_dims") ? result : drop_axes(result, axes);
  };
}

Tensor total(const Call& op, const Integers& axes) {
  if (!is_quantised(op)) return reduce_axes(Op::add, op[0], axes);
  return map(reduce_axes(Op::add, centred(op, 0), axes),
             [&](const Expr& sum) { return activated(op, rescale(sum, scale_ratio(op))); });
}

Tensor average(const Call& op, const Integers& axes) {
  if (!is_quantised(op)) return mean(op[0], axes);
  const Tensor sums = reduce_axes(Op::add, centred(op, 0), axes);
  // The division by the count goes into the multiplier.
  Dim count = 1;
  for (const int64_t axis : std::set(axes.begin(), axes.end())) count = count * op[0].dim(axis);
  const Multiplier multiplier(scale_ratio(op));
  const Expr divisor(clamp(count, 1, INT32_MAX));
  const Expr extra = min(31 - leading_zeros(cast(word, divisor)), 31 + multiplier.shift);
  const Expr significand =
      cast(word, (Expr(Dim(multiplier.significand)) << cast(DType::int64, extra)) / divisor);
  return map(op[0].dtype(), {sums}, [&](const Exprs& v) {
    return activated(op, rescale(v[0], significand, multiplier.shift - extra));
  });
}

Reduction extreme(Op combiner) {
  return [=](const Call& op, const Integers& axes) {
    if (is_quantised(op) && !op.input_spec(0)->quantization.scales.empty() &&
        (scale_ratio(op) != 1 || Affine::of_input(op, 0).zero != Affine::of_output(op).zero))
      throw Error("the input and the output must have one scale and zero point");
    return reduce_axes(combiner, op[0], axes);
  };
}

Tensor position_of_extreme(const Call& op, Op combiner) {
  const int64_t axis = axis_input(op, 1, op[0].rank());
  return convert(output_dtype(op), drop_axes(arg_extreme(combiner, op[0], axis), {axis}));
}

/// Bytes come out in steps of 1/128.
Tensor normalise_rows(const Call& op) {
  const Tensor x = is_quantised(op) ? centred(op, 0) : op[0];
  const Tensor squares = reduce_axes(Op::add, x, {op.ranked(0, 1, max_rank).rank() - 1},
                                     [](const Expr& v) { return v * v; });
  if (!is_quantised(op))
    return zip(Op::divide, x, map(squares, [](const Expr& sum) { return max(sqrt(sum), 1e-6); }));
  require_output_scale(op, 1.0 / 128, 0);
  const Tensor significands =
      map(squares, [](const Expr& sum) { return fixed_inverse_root(sum).significand; });
  const Tensor shifts =
      map(squares, [](const Expr& sum) { return fixed_inverse_root(sum).shift + 7; });
  return map(DType::int8, {x, significands, shifts},
             [](const Exprs& v) { return clamp(rescale(v[0], v[1], v[2]), INT8_MIN, INT8_MAX); });
}

}  // namespace

void add_tflite_reduction_ops(OpTable& table) {
  const std::string numbers = "input:float32|signed|uint8 axes:index; keep_dims";
  table.tflite("MEAN", numbers, along_axes(average));
  table.tflite("SUM", numbers, along_axes(total));
  table.tflite("REDUCE_MAX", numbers, along_axes(extreme(Op::maximum)));
  table.tflite("REDUCE_MIN", numbers, along_axes(extreme(Op::minimum)));
  for (const auto& [name, combiner] :
       {std::pair("REDUCE_ANY", Op::maximum), {"REDUCE_ALL", Op::minimum}}) {
    table.tflite(name, "input:bool axes:index; keep_dims", along_axes(extreme(combiner)));
  }
  table.tflite("REDUCE_PROD", "input:float32|index axes:index; keep_dims",
               along_axes([](const Call& op, const Integers& axes) {
                 return reduce_axes(Op::multiply, op[0], axes);
               }));
  for (const auto& [name, combiner] :
       {std::pair("ARG_MAX", Op::maximum), {"ARG_MIN", Op::minimum}}) {
    table.tflite(name, "input:number axis:index; output_type",
                 [combiner](const Call& op) { return position_of_extreme(op, combiner); });
  }
  table.tflite("CUMSUM", "input:float32|index axis:int32; exclusive reverse",
               table.find(Dialect::onnx, "CumSum")->lower);
  table.tflite("L2_NORMALIZATION", "input:float32|int8; activation=0", normalise_rows);
}

}  // namespace kpack
