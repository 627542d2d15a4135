// TFLite's transposed convolution and batched matrix product.
#include "compiler/ops/tflite/tflite.h"
#include "compiler/ops/window.h"

namespace kpack {
namespace {

/// Outputs that are a whole stride apart meet the same taps. Each such phase is therefore an
/// ordinary convolution, and all of them together are one with that many times the channels.
class Phases {
 public:
  Phases(const Shape& strides, const Shape& filter)
      : strides_(strides),
        all_(join(strides, filter[0])),
        taps_{ceil_divide(filter[1], strides[0]), ceil_divide(filter[2], strides[1])} {}

  const Shape& taps() const { return taps_; }

  Operand weights(const Operand& given) const {
    const Tensor& w = given.values;
    const int64_t zero = w.dtype() == DType::uint8 ? given.quantization.zero_points[0] : 0;
    Operand result{compute(w.dtype(), join(volume(all_), taps_, w.dim(3)),
                           [&](const Index& i) {
                             const Index phase = unflatten(i[0], all_);
                             const Dim row = (taps_[0] - 1 - i[1]) * strides_[0] + phase[0];
                             const Dim column = (taps_[1] - 1 - i[2]) * strides_[1] + phase[1];
                             return when(row < w.dim(1) && column < w.dim(2),
                                         w(phase[2], row, column, i[3]), zero);
                           }),
                   given.quantization};
    const std::vector<double>& each = given.quantization.scales;
    std::vector<double>& scales = result.quantization.scales;
    for (int64_t i = 1; each.size() > 1 && i < volume(strides_).constant(); ++i)
      scales.insert(scales.end(), each.begin(), each.end());
    return result;
  }

  Operand bias(const Tensor& given) const {
    if (!given) return {};
    return {reshape(broadcast_to(conform(given, {all_[2]}, "the bias"), all_), {volume(all_)}), {}};
  }

  /// `y` is the convolution's result, and `i` an index into the uncropped output.
  Expr element(const Tensor& y, const Index& i) const {
    return y(i[0], i[1] / strides_[0], i[2] / strides_[1],
             flatten({i[1] % strides_[0], i[2] % strides_[1], i[3]}, all_));
  }

 private:
  Shape strides_;
  Shape all_;
  Shape taps_;
};

Tensor tflite_transposed_convolution(const Call& op) {
  const Shape shape = listed_shape(op, op.values(0));
  if (shape.size() != 4) throw Error("the output must have rank 4");
  // The padding is that of the convolution whose gradient this is.
  const Window forward(part(shape, 1, 3), part(op.ranked(1, 4).shape(), 1, 3),
                       {{op.integer("stride_h"), op.integer("stride_w")},
                        {},
                        {},
                        op.flag("padding") ? "VALID" : "SAME_UPPER"});
  return transposed_convolution(op, 2, 3, forward);
}

Tensor batch_matmul(const Call& op) {
  const auto sum_type = op[0].dtype() == DType::int16 ? std::optional(DType::int64) : std::nullopt;
  const auto operand = [&](size_t input, const char* flag) {
    Tensor x = op.ranked(input, 2, max_rank);
    if (is_quantised(op) && (!sum_type || Affine::of_input(op, input).zero != 0))
      x = centred(op, input);
    return op.flag(flag) ? swap_last_axes(x) : x;
  };
  const Tensor product = matmul(operand(0, "adj_x"), operand(1, "adj_y"), sum_type);
  if (!is_quantised(op) || output_dtype(op) == DType::int32)
    return convert(output_dtype(op), product);
  const auto scale =
      static_cast<float>(Affine::of_input(op, 0).scale * Affine::of_input(op, 1).scale);
  return compute(output_dtype(op), product.shape(), [&](const Index& i) {
    return activated(op, rescale(product(i), scale / Affine::of_output(op).scale));
  });
}

}  // namespace

Tensor transposed_convolution(const Call& op, size_t input, size_t bias, const Window& forward) {
  constexpr int64_t max_stride = 256;
  const Shape& filter = op.ranked(1, 4).shape();
  const Tensor& x = op.ranked(input, 4);
  const DType dtype = output_dtype(op);
  if (std::max(forward.strides[0], forward.strides[1]) > max_stride)
    throw Error("a stride is past the limit of {}", max_stride);
  const Phases phases(join(forward.strides), filter);

  Index before(4);
  Shape padded = x.shape();
  for (size_t a = 0; a < 2; ++a) {
    before[a + 1] = phases.taps()[a] - 1;
    padded[a + 1] =
        before[a + 1] + ceil_divide(forward.input[a] + forward.before[a], forward.strides[a]);
  }
  Operand image = Operand::of_input(op, input);
  image.values = pad(x, before, padded, "constant",
                     is_float(x.dtype()) ? 0 : Affine::of_input(op, input).zero);
  const Tensor y = apply_layer(
      "CONV_2D", {image, phases.weights(Operand::of_input(op, 1)), phases.bias(op.optional(bias))},
      dtype, op.output_spec(0)->quantization,
      {{"padding", 1},
       {"stride_h", 1},
       {"stride_w", 1},
       {"activation", op.integer("activation", no_activation)},
       {"quantized_bias_type", op.integer("quantized_bias_type", 0)}});
  return compute(y.dtype(), join(x.dim(0), forward.input, filter[0]), [&](const Index& i) {
    return phases.element(y, {i[0], i[1] + forward.before[0], i[2] + forward.before[1], i[3]});
  });
}

void add_tflite_product_ops(OpTable& table) {
  table.tflite("TRANSPOSE_CONV",
               "shape:int32 filter:float32|byte input:float32|byte|int16 bias:float32|index?; "
               "activation padding stride_h stride_w quantized_bias_type",
               tflite_transposed_convolution);
  table.tflite("BATCH_MATMUL",
               "a:T b:T T=float32|int8|int16; adj_x adj_y asymmetric_quantize_inputs",
               batch_matmul);
}

}  // namespace kpack
