// ONNX's quantised ops. Sums are exact in int32; rescaling is in float32, with ties to even.
#include "compiler/frontend/onnx_tensor.h"
#include "compiler/ops/library.h"

namespace kpack {
namespace {

/// A scale or zero point, which is per tensor, per axis or per block, as something that
/// broadcasts against `shape`.
Tensor spread(const Tensor& parameter, const Shape& shape, int64_t axis, int64_t block = 0) {
  if (parameter.size() == 1) return reshape(parameter, {});
  axis = normalise_axis(axis, std::ssize(shape));
  if (block <= 0) {
    return reshape(conform(parameter, {at(shape, axis)}, "a scale or zero point"),
                   join(at(shape, axis), Shape(part(shape, axis + 1).size(), 1)));
  }
  const Tensor blocks = conform(parameter, splice(shape, axis, ceil_divide(at(shape, axis), block)),
                                "a scale or zero point");
  return compute(parameter.dtype(), shape,
                 [&](const Index& i) { return blocks(splice(i, axis, at(i, axis) / block)); });
}

Tensor spread(const Call& op, size_t input) {
  if (!op.has(input)) return fill(DType::int32, {}, 0);
  return spread(op[input], op[0].shape(), op.integer("axis", 1), op.integer("block_size", 0));
}

Tensor centred(const Tensor& x, const Tensor& zero_point) {
  const Tensor wide = convert(DType::int32, x);
  return zero_point ? zip(Op::subtract, wide, broadcast_to(zero_point, x.shape())) : wide;
}

Tensor quantize(const Tensor& steps, const Tensor& zero_point, DType dtype) {
  return map(dtype, {steps, zero_point},
             [](const Exprs& v) { return round(v[0]) + cast(v[0].dtype(), v[1]); });
}

Tensor requantize(const Tensor& sums, const Tensor& input_scale, const Tensor& weight_scale,
                  const Call& op) {
  const Tensor factor =
      zip(Op::divide, zip(Op::multiply, widen(input_scale), weight_scale), reshape(op[6], {}));
  return quantize(zip(Op::multiply, convert(factor.dtype(), sums), factor), reshape(op[7], {}),
                  op[7].dtype());
}

/// A parameter of a product's left side is per row.
Tensor per_row(const Tensor& parameter) {
  return parameter && parameter.rank() == 1 ? spread(parameter, {parameter.dim(0), 1}, 0)
                                            : parameter;
}

Tensor integer_product(const Call& op, size_t a_zero, size_t b, size_t b_zero) {
  return matmul(centred(op.ranked(0, 1, max_rank), per_row(op.optional(a_zero))),
                centred(op.ranked(b, 1, max_rank), op.optional(b_zero)));
}

Tensor integer_convolution(const Call& op, size_t x_zero, size_t w, size_t w_zero) {
  return convolve(op, centred(op[0], op.has(x_zero) ? reshape(op[x_zero], {}) : Tensor()),
                  centred(op[w], op.has(w_zero) ? spread(op[w_zero], op[w].shape(), 0) : Tensor()));
}

Tensor quantize_linear(const Call& op) {
  const DType precision =
      op.dtype("precision", is_float(op[1].dtype()) ? op[1].dtype() : DType::float32);
  if (!is_float(precision)) throw Error("precision must be a float type");
  const Tensor steps = zip(Op::divide, convert(precision, op[0]), spread(op, 1));
  const auto narrow = op.has(2) ? NarrowType::of(op.input_spec(2))
                                : NarrowType::named(onnx_type_name(op.integer("output_dtype", 0)));
  if (!narrow)
    return quantize(steps, spread(op, 2),
                    op.has(2) ? op[2].dtype() : op.dtype("output_dtype", DType::uint8));
  return map(quantize(steps, spread(op, 2), narrow->holder),
             [&](const Expr& x) { return clamp(x, narrow->lowest(), narrow->highest()); });
}

Tensor dequantize_linear(const Call& op) {
  return map(op.dtype("output_dtype", op[1].dtype()),
             {centred(op[0], spread(op, 2)), spread(op, 1)},
             [](const Exprs& v) { return cast(v[1].dtype(), v[0]) * v[1]; });
}

Results dynamic_quantize(const Call& op) {
  const auto extreme = [&](Op combiner) {
    return map(reshape(reduce_axes(combiner, op[0], axes_from(0, op[0].rank())), {}),
               [&](const Expr& x) { return binary(combiner, x, 0); });
  };
  const Tensor lowest = extreme(Op::minimum);
  const Tensor scale = map(zip(Op::subtract, extreme(Op::maximum), lowest),
                           [](const Expr& span) { return select(equal(span, 0), 1, span / 255); });
  const Tensor zero_point =
      map(DType::uint8, {lowest, scale}, [](const Exprs& v) { return round(-v[0] / v[1]); });
  return {quantize(zip(Op::divide, op[0], scale), zero_point, DType::uint8), scale, zero_point};
}

}  // namespace

void add_quantization_ops(OpTable& table) {
  table.onnx("QuantizeLinear",
             "x:float|int32 y_scale:float|int32 y_zero_point:integer|narrow?; axis block_size "
             "output_dtype precision saturate",
             quantize_linear);
  table.onnx("DequantizeLinear",
             "x:T x_scale:float x_zero_point:T? T=integer|narrow; axis block_size output_dtype",
             dequantize_linear);
  table.onnx("DynamicQuantizeLinear", "x:float32", dynamic_quantize);
  table.onnx("MatMulInteger", "A:byte B:byte a_zero_point:byte? b_zero_point:byte?",
             [](const Call& op) { return integer_product(op, 2, 1, 3); });
  table.onnx("ConvInteger",
             "x:byte w:byte x_zero_point:byte? w_zero_point:byte?; auto_pad dilations kernel_shape "
             "pads strides group",
             [](const Call& op) { return integer_convolution(op, 2, 1, 3); });
  table.onnx("QLinearMatMul",
             "a:byte a_scale:T a_zero_point:byte b:byte b_scale:T b_zero_point:byte y_scale:T "
             "y_zero_point:byte T=float",
             [](const Call& op) {
               return requantize(integer_product(op, 2, 3, 5), per_row(op[1]), op[4], op);
             });
  table.onnx(
      "QLinearConv",
      "x:byte x_scale:T x_zero_point:byte w:byte w_scale:T w_zero_point:byte y_scale:T "
      "y_zero_point:byte B:int32? T=float32; auto_pad dilations kernel_shape pads strides group",
      [](const Call& op) {
        const Tensor sums = add_channel_bias(integer_convolution(op, 2, 3, 5), op.optional(8));
        return requantize(sums, reshape(op[1], {}), spread(op[4], sums.shape(), 1), op);
      });
}

}  // namespace kpack
