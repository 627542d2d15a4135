// Convolutions, stated channels-first. Which layout they run in is the compiler's choice.
#include <algorithm>

#include "compiler/ops/window.h"

namespace kpack {
namespace {

int64_t group_count(const Call& op, const std::string& name) {
  if (op.integer(name, 1) < 1) throw Error("{} must be positive", name);
  return op.integer(name, 1);
}

/// out[n, m, p...] = sum over c, k... of x[n, group(m) * C + c, source(p, k)...] * w[m, c, k...]
Tensor convolve(const Tensor& input, const Tensor& weights, int64_t groups,
                const Window::Settings& settings) {
  if (input.rank() < 3 || weights.rank() != input.rank()) {
    throw Error("the input and the weights must have one rank, of 3 or more, but have {} and {}",
                input.rank(), weights.rank());
  }
  const Tensor x = widen(input);
  const Tensor w = widen(weights);
  const Dim per_group = filters_per_group(x.dim(1), w.dim(1), w.dim(0), groups);
  const Window window(part(x.shape(), 2), part(w.shape(), 2), settings);
  return compute(x.dtype(), join(x.dim(0), w.dim(0), window.output), [&](const Index& i) {
    return sum_over(part(w.shape(), 1), [&](const Index& k) {
      const Index source = window.source(part(i, 2), part(k, 1));
      return when(window.covers(source),
                  x(i[0], i[1] / per_group * w.dim(1) + k[0], source) * w(i[1], k), 0);
    });
  });
}

/// Sums what the windows of a forward pass would have taken from `position`. `term` gets the
/// window's place and the tap.
Expr sum_over_windows(
    const Index& position, const Shape& places, const Shape& kernel, const Index& before,
    const Window::Settings& settings, const Shape& channels,
    const std::function<Expr(const Index& place, const Index& tap, const Index& channel)>& term) {
  // Without dilation, only every stride-th tap can land on a position, so count just those.
  Shape taps = kernel;
  for (size_t a = 0; a < taps.size(); ++a)
    taps[a] = settings.dilations[a] == 1 ? ceil_divide(kernel[a], settings.strides[a]) : kernel[a];
  return sum_over(join(taps, channels), [&](const Index& k) {
    Index place;
    Index tap;
    Expr lands = literal(DType::boolean, 1);
    for (size_t a = 0; a < taps.size(); ++a) {
      const Dim shifted = position[a] + before[a];
      const int64_t stride = settings.strides[a];
      tap.push_back(settings.dilations[a] == 1 ? k[a] * stride + shifted % stride : k[a]);
      const Dim reach = shifted - tap[a] * settings.dilations[a];
      place.push_back(reach / stride);
      lands =
          lands && tap[a] < kernel[a] && reach % stride <= Dim(0) && inside(place[a], places[a]);
    }
    return when(lands, term(place, tap, part(k, std::ssize(taps))), 0);
  });
}

Tensor conv_transpose(const Call& op) {
  const Tensor x = widen(op.ranked(0, 3, max_rank));
  const Tensor w = widen(op.ranked(1, x.rank()));
  const int64_t groups = group_count(op, "group");
  const Dim per_group = x.dim(1) / groups;
  require_equal(x.dim(1), w.dim(0),
                "the input's channels and those that the weights take must be equal");
  require_equal(per_group * groups, x.dim(1),
                "the input's channels in whole groups and in all must be equal");
  const auto count = static_cast<size_t>(x.rank() - 2);
  auto settings = Window::Settings::of(op);
  settings.complete(count);
  const Integers extra = op.integers("output_padding", Integers(count, 0));
  const Integers wanted = op.integers("output_shape", Integers{});
  if (extra.size() != count || (!wanted.empty() && wanted.size() < count))
    throw Error("output_padding and output_shape must have {} values", count);

  Index before;
  Shape output;
  for (size_t a = 0; a < count; ++a) {
    const Dim& input = x.shape()[a + 2];
    const Dim full = (input - 1) * settings.strides[a] + extra[a] +
                     (w.shape()[a + 2] - 1) * settings.dilations[a] + 1;
    if (wanted.empty() && !settings.auto_pad.starts_with("SAME")) {
      before.emplace_back(settings.pads[a]);
      output.push_back(full - settings.pads[a] - settings.pads[a + count]);
      require(output[a], "the output's dim must be at least 0", output[a], 0);
      continue;
    }
    output.push_back(wanted.empty() ? input * settings.strides[a]
                                    : wanted[wanted.size() - count + a]);
    const Dim total = max(full - output[a], 0);
    before.push_back(settings.auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2);
  }
  const Tensor result =
      compute(x.dtype(), join(x.dim(0), w.dim(1) * groups, output), [&](const Index& i) {
        return sum_over_windows(part(i, 2), part(x.shape(), 2), part(w.shape(), 2), before,
                                settings, {per_group},
                                [&](const Index& place, const Index& tap, const Index& c) {
                                  const Dim channel = i[1] / w.dim(1) * per_group + c[0];
                                  return x(i[0], channel, place) * w(channel, i[1] % w.dim(1), tap);
                                });
      });
  return convert(op[0].dtype(), add_channel_bias(result, op.optional(2)));
}

Tensor col2im(const Call& op) {
  Shape image;
  for (const Expr& dim : op.values(1)) image.push_back(op.output_dim(dim, 2 + std::ssize(image)));
  const Integers block = op.known_integers(2);
  auto settings = Window::Settings::of(op);
  settings.complete(image.size());
  const Window window(image, {block.begin(), block.end()}, settings);
  const Dim channels = op.ranked(0, 3).dim(1) / volume(window.kernel);
  const Tensor x = conform(
      op[0], {op[0].dim(0), channels * volume(window.kernel), volume(window.output)}, "the input");
  return compute(x.dtype(), join(x.dim(0), channels, window.input), [&](const Index& i) {
    return sum_over_windows(part(i, 2), window.output, window.kernel, window.before, settings, {},
                            [&](const Index& place, const Index& tap, const Index&) {
                              return x(i[0],
                                       flatten(join(i[1], tap), join(channels, window.kernel)),
                                       flatten(place, window.output));
                            });
  });
}

Tensor conv2d(const Call& op) {
  if (op.has(3)) throw Error("offset_w is not supported");
  const std::string letters =
      letters_of(op.input_spec(0), op.choice("data_format", {"NHWC", "NCHW"}));
  const auto operand = [&](size_t i, const std::string& layout) {
    const Tensor x = transpose(op.ranked(i, 4), layout, "NCHW");
    return size_of(x.dtype()) == 1 ? convert(DType::int32, x) : x;
  };
  const Tensor x = map(operand(0, letters),
                       [&](const Expr& value) { return value - op.integer("offset_x", 0); });
  const Integers pads = op.integers("pads");  // Top, bottom, left, right.
  if (pads.size() != 4) throw Error("pads must have 4 values, but has {}", pads.size());
  const Window::Settings settings{spatial_items(op, "strides", letters),
                                  spatial_items(op, "dilations", letters, Integers{1}),
                                  {pads[0], pads[2], pads[1], pads[3]},
                                  std::ranges::count(pads, -1) == 4 ? "SAME_UPPER" : "NOTSET"};
  const Tensor sums = add_channel_bias(
      convolve(x, operand(1, letters_of(op.input_spec(1), letters == "NHWC" ? "HWCN" : "NCHW")),
               group_count(op, "groups"), settings),
      op.optional(2));
  const TensorSpec* result = op.output_spec(0);
  return transpose(
      result != nullptr && result->dtype == sums.dtype() ? sums : convert(x.dtype(), sums), "NCHW",
      letters_of(result, letters));
}

}  // namespace

Tensor convolve(const Call& op, const Tensor& x, const Tensor& weights) {
  return convolve(x, weights, group_count(op, "group"), Window::Settings::of(op));
}

Tensor add_channel_bias(const Tensor& x, const Tensor& bias) {
  if (!bias) return x;
  const Tensor values = convert(x.dtype(), conform(bias, {x.dim(1)}, "the bias"));
  return compute(x.dtype(), x.shape(), [&](const Index& i) { return x(i) + values(i[1]); });
}

void add_convolution_ops(OpTable& table) {
  table.onnx("Conv", "X:T W:T B:T? T=number; auto_pad dilations kernel_shape pads strides group",
             [](const Call& op) {
               return convert(op[0].dtype(),
                              add_channel_bias(convolve(op, op[0], op[1]), op.optional(2)));
             });
  table.onnx("ConvTranspose",
             "X:T W:T B:T? T=float; auto_pad dilations kernel_shape pads strides group "
             "output_padding output_shape",
             conv_transpose);
  table.onnx("Col2Im", "input:number image_shape:int64 block_shape:int64; dilations pads strides",
             col2im);
  table.ascend("Conv2D", "x:T filter:T bias:number? offset_w:int8? T=number", conv2d);
}

}  // namespace kpack
