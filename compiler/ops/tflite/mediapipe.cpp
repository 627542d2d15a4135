// The custom ops of MediaPipe's segmentation models, on NHWC images of float32.
#include "compiler/ops/tflite/tflite.h"

namespace kpack {
namespace {

/// Their options count SAME as 1, and VALID as 2.
bool is_padded(const Call& op) { return op.integer("padding") == 1; }

Integers strides_of(const Call& op) { return {op.integer("stride_h"), op.integer("stride_w")}; }

Tensor transposed_with_bias(const Call& op) {
  const Shape kernel = part(op.ranked(1, 4).shape(), 1, 3);
  const Integers strides = strides_of(op);
  Shape size;
  for (size_t a = 0; a < 2; ++a) {
    const Dim extent = op.ranked(0, 4).shape()[a + 1];
    size.push_back(is_padded(op) ? extent * strides[a] : (extent - 1) * strides[a] + kernel[a]);
  }
  return transposed_convolution(
      op, 0, 2, Window(size, kernel, {strides, {}, {}, is_padded(op) ? "SAME_UPPER" : "VALID"}));
}

/// The second output tells where in its window each maximum first occurs. MediaPipe adds a tenth
/// to that number, so that it survives being truncated.
Results max_pool_with_places(const Call& op) {
  const Tensor& x = op.ranked(0, 4);
  const Window window(part(x.shape(), 1, 3), {op.integer("filter_h"), op.integer("filter_w")},
                      {strides_of(op), {}, {}, is_padded(op) ? "SAME_UPPER" : "VALID"});
  const auto pooled =
      [&](Op combiner, const std::function<Expr(const Index&, const Index&, const Expr&)>& term) {
        return compute(x.dtype(), join(x.dim(0), window.output, x.dim(3)), [&](const Index& i) {
          return reduce_over(combiner, window.kernel, [&](const Index& tap) {
            const Index source = window.source(part(i, 1), tap);
            return when(window.covers(source), term(i, tap, x(i[0], source, i[3])),
                        identity_of(combiner, x.dtype()));
          });
        });
      };
  const Tensor peaks =
      pooled(Op::maximum, [](const Index&, const Index&, const Expr& value) { return value; });
  const Tensor places =
      pooled(Op::minimum, [&](const Index& i, const Index& tap, const Expr& value) {
        return select(value < peaks(i), identity_of(Op::minimum, x.dtype()),
                      to_real(x.dtype(), flatten(tap, window.kernel)) + 0.1);
      });
  return {peaks, places};
}

/// Puts each value back at its place in a window, among zeros.
Tensor max_unpool(const Call& op) {
  const Tensor& x = op.ranked(0, 4);
  const Tensor places = conform(op[1], x.shape(), "the indices");
  const Shape window = {op.integer("filter_h"), op.integer("filter_w")};
  if (window != join(strides_of(op)))
    throw Error("strides that differ from the filter's size are not supported");
  return compute(x.dtype(), {x.dim(0), x.dim(1) * window[0], x.dim(2) * window[1], x.dim(3)},
                 [&](const Index& i) {
                   const Index source = {i[0], i[1] / window[0], i[2] / window[1], i[3]};
                   const Dim place = flatten({i[1] % window[0], i[2] % window[1]}, window);
                   return select(equal(cast(word, places(source)), to_real(word, place)), x(source),
                                 0);
                 });
}

}  // namespace

void add_tflite_mediapipe_ops(OpTable& table) {
  const std::string window = "; activation=0 filter_h filter_w padding stride_h stride_w";
  table.custom("Convolution2DTransposeBias",
               "input:T filter:T bias:T T=float32; padding stride_h stride_w",
               transposed_with_bias);
  table.custom("MaxPoolingWithArgmax2D", "input:float32" + window, max_pool_with_places);
  table.custom("MaxUnpooling2D", "input:float32 indices:float32" + window, max_unpool);
}

}  // namespace kpack
