#include <algorithm>

#include "compiler/ops/window.h"

namespace kpack {
namespace {

/// Combines `term` of each element of the window at `i`, and of that element's index.
Expr over_window(Op combiner, const Tensor& x, const Window& window, const Index& i,
                 const std::function<Expr(const Expr&, const Index&)>& term) {
  return reduce_over(combiner, window.kernel, [&](const Index& tap) {
    const Index source = window.source(part(i, 2), tap);
    const Expr value = term(x(i[0], i[1], source), source);
    return when(window.covers(source), value, identity_of(combiner, value.dtype()));
  });
}

Tensor pool(const Tensor& x, const Window& window,
            const std::function<Expr(const Index&)>& element) {
  return compute(x.dtype(), join(x.dim(0), x.dim(1), window.output), element);
}

Expr itself(const Expr& value, const Index&) { return value; }

Tensor max_pool(const Tensor& x, const Window& window) {
  return pool(x, window,
              [&](const Index& i) { return over_window(Op::maximum, x, window, i, itself); });
}

Tensor average_pool(const Tensor& x, const Window& window, bool counts_padding) {
  const Tensor wide = is_float(x.dtype()) ? x : convert(DType::int64, x);
  return pool(x, window, [&](const Index& i) {
    const Expr sum = over_window(Op::add, wide, window, i, itself);
    return sum / to_real(sum.dtype(), window.taps_inside(part(i, 2), counts_padding));
  });
}

Tensor lp_pool(const Tensor& x, const Window& window, int64_t p) {
  return pool(x, window, [&](const Index& i) {
    return pow(over_window(Op::add, x, window, i,
                           [&](const Expr& value, const Index&) { return pow(abs(value), p); }),
               1 / static_cast<double>(p));
  });
}

Window window_of(const Call& op) {
  const Integers kernel = op.integers("kernel_shape");
  return {part(op.ranked(0, 3, max_rank).shape(), 2),
          {kernel.begin(), kernel.end()},
          Window::Settings::of(op)};
}

Window whole_of(const Tensor& x) { return {part(x.shape(), 2), part(x.shape(), 2), {}}; }

Results onnx_max_pool(const Call& op) {
  const Tensor& x = op[0];
  const Window window = window_of(op);
  const Tensor peaks = max_pool(x, window);
  if (op.output_count() < 2) return peaks;
  const Tensor indices = compute(DType::int64, peaks.shape(), [&](const Index& i) {
    return over_window(Op::minimum, x, window, i, [&](const Expr& value, const Index& source) {
      return select(equal(value, peaks(i)) || is_nan(value), Expr(flatten(source, window.input)),
                    identity_of(Op::minimum, DType::int64));
    });
  });
  return {peaks, compute(DType::int64, peaks.shape(), [&](const Index& i) {
            Dim position = to_dim(indices(i));
            if (op.flag("storage_order")) {
              const Index source = unflatten(position, window.input);
              position = flatten({source.rbegin(), source.rend()},
                                 {window.input.rbegin(), window.input.rend()});
            }
            return Expr((i[0] * x.dim(1) + i[1]) * volume(window.input) + position);
          })};
}

/// MaxPool and AvgPool, after TensorFlow.
Tensor padded_pool(const Call& op, bool averages) {
  const std::string letters =
      letters_of(op.input_spec(0), op.choice("data_format", {"NHWC", "NCHW"}));
  const Tensor x = transpose(op.ranked(0, 4), letters, "NCHW");
  const Integers kernel = spatial_items(op, "ksize", letters);
  const bool same = op.choice("padding", {"VALID", "SAME"}) == "SAME";
  const Window window(
      part(x.shape(), 2), {kernel[0], kernel[1]},
      {spatial_items(op, "strides", letters), {}, {}, same ? "SAME_UPPER" : "VALID"});
  return transpose(averages ? average_pool(x, window, false) : max_pool(x, window), "NCHW",
                   letters_of(op.output_spec(0), letters));
}

/// Pooling, after Caffe: mode 0 is the maximum, ceil_mode 0 rounds up, and a mean counts the
/// padding.
Tensor caffe_pool(const Call& op) {
  const std::string letters =
      letters_of(op.input_spec(0), op.choice("data_format", {"NCHW", "NHWC"}));
  const Tensor x = transpose(op.ranked(0, 4), letters, "NCHW");
  const Integers kernel = spatial_items(op, "window", letters, Integers{1});
  const Integers pads = op.integers("pad", Integers(4, 0));  // Top, bottom, left, right.
  const Integers dilations = op.integers("dilation", Integers(4, 1));
  if (pads.size() != 4 || dilations.size() != 4)
    throw Error("pad and dilation must each have 4 values");
  const Window window = op.flag("global_pooling")
                            ? whole_of(x)
                            : Window(part(x.shape(), 2), {kernel[0], kernel[1]},
                                     {spatial_items(op, "stride", letters, Integers{1}),
                                      {dilations[0], dilations[2]},
                                      {pads[0], pads[2], pads[1], pads[3]},
                                      "NOTSET",
                                      !op.flag("ceil_mode")});
  return transpose(op.flag("mode") ? average_pool(x, window, true) : max_pool(x, window), "NCHW",
                   letters_of(op.output_spec(0), letters));
}

}  // namespace

void add_pooling_ops(OpTable& table) {
  const auto image = [](const Call& op) { return op.ranked(0, 2, max_rank); };
  table.onnx("MaxPool",
             "X:number; auto_pad dilations kernel_shape pads strides ceil_mode storage_order",
             onnx_max_pool);
  table.onnx("AveragePool",
             "X:float; auto_pad dilations kernel_shape pads strides ceil_mode count_include_pad",
             [](const Call& op) {
               return average_pool(op[0], window_of(op), op.flag("count_include_pad"));
             });
  table.onnx("LpPool", "X:float; auto_pad dilations kernel_shape pads strides ceil_mode p",
             [](const Call& op) { return lp_pool(op[0], window_of(op), op.integer("p", 2)); });
  table.onnx("GlobalMaxPool", "X:number",
             [=](const Call& op) { return max_pool(op[0], whole_of(image(op))); });
  table.onnx("GlobalAveragePool", "X:float",
             [=](const Call& op) { return average_pool(op[0], whole_of(image(op)), true); });
  table.onnx("GlobalLpPool", "X:float; p", [=](const Call& op) {
    return lp_pool(op[0], whole_of(image(op)), op.integer("p", 2));
  });
  table.ascend("MaxPool", "x:number", [](const Call& op) { return padded_pool(op, false); });
  table.ascend("AvgPool", "x:number", [](const Call& op) { return padded_pool(op, true); });
  table.ascend("Pooling", "x:number", caffe_pool);
}

}  // namespace kpack
