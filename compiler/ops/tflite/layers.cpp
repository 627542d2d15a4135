// TFLite's convolutions, fully connected layers and pools, on NHWC tensors.
#include <algorithm>

#include "compiler/frontend/tflite_reference.h"
#include "compiler/ir/evaluate.h"
#include "compiler/ops/tflite/tflite.h"
#include "compiler/ops/window.h"

namespace kpack {
namespace {

Window window_of(const Call& op, Shape kernel) {
  return {part(op.ranked(0, 4).shape(), 1, 3),
          std::move(kernel),
          {{op.integer("stride_h"), op.integer("stride_w")},
           {op.integer("dilation_h", 1), op.integer("dilation_w", 1)},
           {},
           op.flag("padding") ? "VALID" : "SAME_UPPER"}};
}

/// Rounds each row to 8 bits, as LiteRT does to float inputs that meet int8 weights.
Tensor rounded_rows(const Tensor& x, bool asymmetric) {
  const Integers axes = axes_from(1, x.rank());
  const Tensor least = reduce_axes(Op::minimum, x, axes);
  const Tensor steps =
      map(x.dtype(), {least, reduce_axes(Op::maximum, x, axes)}, [&](const Exprs& v) {
        const Expr low = min(v[0], 0);
        const Expr high = max(v[1], 0);
        return asymmetric ? (high - low) / 255 : max(high, -low) / 127;
      });
  const Tensor zeros =
      asymmetric ? map(DType::int8, {least, steps},
                       [](const Exprs& v) { return round_away(-128 - min(v[0], 0) / v[1]); })
                 : fill(DType::int8, {}, 0);
  const Tensor bytes = map(DType::int8, {x, steps, zeros}, [](const Exprs& v) {
    return round_away(v[0] * (1 / v[1]) + cast(v[0].dtype(), v[2]));
  });
  return map(x.dtype(), {bytes, zeros, steps}, [](const Exprs& v) {
    return cast(v[2].dtype(), cast(word, v[0]) - cast(word, v[1])) * v[2];
  });
}

/// What the three weighted ops have in common: the types of their sums, the bias and the rescaling.
class Layer {
 public:
  /// The weights have an output channel along `channel_axis`.
  Layer(const Call& op, const Tensor& input, int64_t channel_axis,
        std::optional<bool> asymmetric = std::nullopt)
      : x(input), weights(op[1]), op_(op), channels_(weights.dim(channel_axis)) {
    if (is_float(x.dtype()) && is_float(weights.dtype())) return;
    const auto& [scales, zero_points, axis] = op.input_spec(1)->quantization;
    scales_ = scales;
    // Some converters write an axis that cannot be meant, since it has another length.
    const bool is_along_other_axis = scales.size() > 1 && axis != channel_axis && axis >= 0 &&
                                     axis < weights.rank() &&
                                     weights.dim(axis) == std::ssize(scales);
    // Only a fully connected layer has weights of rank 2, and only LiteRT runs one of uint8.
    rounds_once_ = weights.rank() == 2 && (op.opset() == litert_opset || x.dtype() == DType::uint8);
    if (x.dtype() == DType::uint8 && weights.dtype() == DType::uint8) {
      prepare_unsigned(channel_axis);
      return;
    }
    if (x.dtype() == DType::uint8 || weights.dtype() != DType::int8 ||
        (scales.size() != 1 && channels_ != std::ssize(scales)) || is_along_other_axis ||
        std::ranges::any_of(zero_points, [](int64_t zero) { return zero != 0; })) {
      throw Error(
          "the weights must be int8, with a zero point of 0 and one scale or one for each output "
          "channel");
    }
    if (!is_float(x.dtype())) {
      constexpr int64_t int32_code = 2;
      const bool has_wide_bias = op.has(2) ? op[2].dtype() == DType::int64
                                           : op.integer("quantized_bias_type", 0) != int32_code;
      sum_type_ = x.dtype() == DType::int16 && has_wide_bias ? DType::int64 : DType::int32;
      zero_ = Affine::of_input(op, 0).zero;
      find_multipliers(weights.rank() == 2 && scales.size() == 1 &&
                       (x.dtype() != DType::int16 || has_wide_bias));
      weights = if_alive(weights, channel_axis);
      is_narrowed_ = sum_type_ == DType::int64 && fits_int32(channel_axis);
      if (is_narrowed_) sum_type_ = DType::int32;
      return;
    }
    const Tensor scale = constant(Array::of(DType::float32, scales_));
    weights = compute(DType::float32, weights.shape(), [&](const Index& i) {
      return cast(DType::float32, op[1](i)) * scale(at(i, channel_axis));
    });
    x = rounded_rows(x, asymmetric.value_or(scales_.size() > 1));
  }

  /// `sum` adds up `product` of each input and weight. The last axis of `shape` is the channel.
  using Product = std::function<Expr(const Expr& input, const Expr& weight)>;
  Tensor finish(const Shape& shape,
                const std::function<Expr(const Index&, const Product&)>& sum) const {
    const Tensor bias =
        if_alive(convert(sum_type_, op_.has(2) ? conform(op_[2], {channels_}, "the bias")
                                               : fill(sum_type_, {channels_}, 0)),
                 0);
    return compute(output_dtype(op_), shape, [&](const Index& i) {
      const Expr total = sum(i,
                             [&](const Expr& input, const Expr& weight) {
                               return (cast(sum_type_, input) - zero_) * cast(sum_type_, weight);
                             }) +
                         bias(i.back());
      return activated(op_, is_float(sum_type_) ? total : rescaled(total, i.back()));
    });
  }

  Tensor x;
  Tensor weights;

 private:
  /// The oldest scheme has one scale for the weights, and a zero point.
  void prepare_unsigned(int64_t channel_axis) {
    const Affine affine = Affine::of_input(op_, 1);
    sum_type_ = DType::int32;
    zero_ = Affine::of_input(op_, 0).zero;
    scales_ = {affine.scale};
    find_multipliers(true);
    weights = if_alive(centred(op_, 1), channel_axis);
  }

  /// TFLite Micro multiplies the first two scales in float32 in a fully connected layer that has a
  /// single scale, unless that sums int16 in 32 bits.
  void find_multipliers(bool is_product_rounded) {
    for (const double scale : scales_) {
      const double product = Affine::of_input(op_, 0).scale * scale;
      const Multiplier multiplier((is_product_rounded ? static_cast<float>(product) : product) /
                                  Affine::of_output(op_).scale);
      ratios_.push_back(product / Affine::of_output(op_).scale);
      alive_.push_back(multiplier.significand != 0 ? 1 : 0);
      significands_.push_back(std::max<int64_t>(multiplier.significand, 1 << 30));
      shifts_.push_back(multiplier.significand != 0 ? multiplier.shift : -1);
    }
  }

  /// Whether the constants prove that a sum in int64, with its bias, could be done in int32.
  bool fits_int32(int64_t channel_axis) const {
    const Tensor bias =
        op_.has(2) ? conform(op_[2], {channels_}, "the bias") : fill(DType::int64, {channels_}, 0);
    if (!weights->is_constant || !bias->is_constant || zero_ != 0 || rounds_once_ ||
        std::ranges::max(shifts_) > -2)
      return false;
    const Array values = evaluate(weights);
    const Array biases = evaluate(bias);
    const int64_t run = volume(part(weights.shape(), channel_axis + 1)).constant();
    Integers room(static_cast<size_t>(biases.size()));
    for (int64_t i = 0; i < biases.size(); ++i)
      room[i] = INT32_MAX - std::abs(std::max<int64_t>(biases.at(i).integer, INT32_MIN));
    for (int64_t i = 0; i < values.size(); ++i)
      room[i / run % biases.size()] -= std::abs(values.at(i).integer * INT16_MIN);
    return std::ranges::all_of(room, [](int64_t left) { return left >= 0; });
  }

  /// A multiplier of 0 becomes a channel of zeros, so that all significands are in one range.
  Tensor if_alive(const Tensor& values, int64_t channel_axis) const {
    if (std::ranges::count(alive_, 0) == 0) return values;
    const Tensor alive = constant(Array::of(values.dtype(), alive_));
    return compute(values.dtype(), values.shape(),
                   [&](const Index& i) { return values(i) * alive(at(i, channel_axis)); });
  }

  Expr rescaled(const Expr& sum, const Dim& channel) const {
    if (rounds_once_) {
      const Expr ratio = constant(Array::of(DType::float64, ratios_))(channel);
      return cast(word, clamp(round_away(cast(DType::float64, sum) * ratio), -0x1p30, 0x1p30));
    }
    const Expr significand = constant(Array::of(DType::int32, significands_))(channel);
    const Expr shift = cast(DType::int32, constant(Array::of(DType::int8, shifts_))(channel));
    if (is_narrowed_) return rescale_as_int64(sum, significand, shift);
    if (sum_type_ != DType::int32 || std::ranges::max(shifts_) >= 0)
      return rescale(sum, significand, shift);
    const auto result = [&](int value) { return activated(op_, literal(DType::int32, value)); };
    return rescale_down(sum, significand, shift, result(INT16_MIN * 2).same_as(result(0)));
  }

  const Call& op_;
  Dim channels_;
  std::vector<double> scales_;
  std::vector<double> ratios_;
  Integers significands_;
  Integers shifts_;
  Integers alive_;
  DType sum_type_ = DType::float32;
  int64_t zero_ = 0;
  bool rounds_once_ = false;
  bool is_narrowed_ = false;  ///< The model asks for sums in int64.
};

Tensor convolution(const Call& op, bool is_depthwise) {
  const Shape& filter = op.ranked(1, 4).shape();
  const Window window = window_of(op, part(filter, 1, 3));
  const Layer layer(op, op[0], is_depthwise ? 3 : 0);
  const Dim channels = filter[is_depthwise ? 3 : 0];
  const Dim depth = is_depthwise ? 1 : filter[3];
  const Dim per_group = filters_per_group(op[0].dim(3), depth, channels, op[0].dim(3) / depth);

  return layer.finish(
      join(op[0].dim(0), window.output, channels),
      [&](const Index& i, const Layer::Product& product) {
        return sum_over(join(window.kernel, depth), [&](const Index& k) {
          const Index source = window.source(part(i, 1), k);
          const Expr weight =
              is_depthwise ? layer.weights(0, k[0], k[1], i[3]) : layer.weights(i[3], k);
          return when(window.covers(source),
                      product(layer.x(i[0], source, i[3] / per_group * depth + k[2]), weight), 0);
        });
      });
}

Tensor fully_connected(const Call& op) {
  const Dim depth = op.ranked(1, 2).dim(1);
  const Layer layer(op, reshape(op[0], {op[0].size() / depth, depth}), 0,
                    op.flag("asymmetric_quantize_inputs"));
  const Tensor result = layer.finish({layer.x.dim(0), op[1].dim(0)},
                                     [&](const Index& i, const Layer::Product& product) {
                                       return sum_over({depth}, [&](const Index& k) {
                                         return product(layer.x(i[0], k), layer.weights(i[1], k));
                                       });
                                     });
  return op.flag("keep_num_dims") ? reshape(result, splice(op.ranked(0, 1, max_rank).shape(),
                                                           op[0].rank() - 1, result.dim(1)))
                                  : result;
}

Tensor pool(const Call& op, Op combiner) {
  const Tensor& x = op[0];
  const Window window = window_of(op, {op.integer("filter_h"), op.integer("filter_w")});
  const DType type = is_float(x.dtype()) ? x.dtype() : DType::int32;
  return compute(x.dtype(), join(x.dim(0), window.output, x.dim(3)), [&](const Index& i) {
    Expr value = reduce_over(combiner, window.kernel, [&](const Index& tap) {
      const Index source = window.source(part(i, 1), tap);
      return when(window.covers(source), cast(type, x(i[0], source, i[3])),
                  identity_of(combiner, type));
    });
    const Expr count = to_real(type, window.taps_inside(part(i, 1), false));
    if (combiner == Op::add)
      value = (is_float(type) ? value : value + select(value > 0, count / 2, -(count / 2))) / count;
    return activated(op, is_float(type) ? value : Affine::of_output(op).centred(value));
  });
}

}  // namespace

void add_tflite_layer_ops(OpTable& table) {
  const std::string input = "input:float32|byte|int16";
  const std::string weighted = input + " filter:float32|byte bias:float32|index?";
  table.tflite(
      "CONV_2D",
      weighted + "; activation padding stride_h stride_w dilation_h dilation_w quantized_bias_type",
      [](const Call& op) { return convolution(op, false); });
  table.tflite(
      "DEPTHWISE_CONV_2D",
      weighted + "; activation padding stride_h stride_w depth_multiplier dilation_h dilation_w",
      [](const Call& op) { return convolution(op, true); });
  table.tflite("FULLY_CONNECTED",
               weighted +
                   "; activation asymmetric_quantize_inputs keep_num_dims quantized_bias_type "
                   "weights_format=0",
               fully_connected);
  table.tflite("AVERAGE_POOL_2D",
               input + "; activation padding stride_h stride_w filter_h filter_w",
               [](const Call& op) { return pool(op, Op::add); });
  table.tflite("MAX_POOL_2D", input + "; activation padding stride_h stride_w filter_h filter_w",
               [](const Call& op) { return pool(op, Op::maximum); });
}

}  // namespace kpack
