// Windows and Fourier transforms. A transform is a product with its basis, in float64,
// so its cost is quadratic in its length.
#include <numbers>

#include "compiler/ops/library.h"

namespace kpack {
namespace {

constexpr DType precise = DType::float64;
constexpr double turn = 2 * std::numbers::pi;

/// a0 - a1 cos(x) + a2 cos(2x)
OpTable::Lower cosine_window(double a0, double a1, double a2) {
  return [=](const Call& op) {
    const Dim size = op.output_dim(cast(DType::int64, op.scalar(0)), 0);
    return compute(op.dtype("output_datatype", DType::float32), {size}, [&](const Index& i) {
      const Expr x = to_real(precise, i[0]) * turn /
                     to_real(precise, op.flag("periodic", true) ? size : size - 1);
      return a0 - a1 * cos(x) + a2 * cos(2 * x);
    });
  };
}

/// The last axis of `signal` has a real part and perhaps an imaginary one.
Tensor fourier(const Tensor& signal, int64_t axis, const Dim& length, bool onesided, bool inverse) {
  const Dim parts = signal.dim(-1);
  if ((parts != 1 && parts != 2) || axis == signal.rank() - 1)
    throw Error(
        "the last dim must be 1 or 2, for the parts of a number, and cannot be transformed");
  const bool from_half = onesided && inverse;
  const Dim samples = min(signal.dim(axis), from_half ? length / 2 + 1 : length);
  const Dim bins = onesided && !inverse ? length / 2 + 1 : length;
  const Dim result_parts = from_half ? 1 : 2;
  // Multiplying by e^(i angle) is a rotation: each part is the cosine, a quarter turn on.
  const Tensor basis = compute(precise, {samples, parts, bins, result_parts}, [&](const Index& i) {
    const Expr turns = to_real(precise, i[0] * i[2] % length) / to_real(precise, length);
    const Expr value =
        cos(((inverse ? turns : -turns) + to_real(precise, i[1] - i[3]) * 0.25) * turn);
    const Expr has_mirror = from_half && i[0] > Dim(0) && 2 * i[0] < length;
    return inverse ? select(has_mirror, value * 2, value) / to_real(precise, length) : value;
  });
  const Tensor x = convert(precise, signal);
  const Shape shape = splice(splice(x.shape(), axis, bins), x.rank() - 1, result_parts);
  return compute(signal.dtype(), shape, [&](const Index& i) {
    return sum_over({samples, parts}, [&](const Index& k) {
      return x(splice(splice(i, axis, k[0]), x.rank() - 1, k[1])) * basis(k, at(i, axis), i.back());
    });
  });
}

Tensor dft(const Call& op) {
  const Tensor& x = op.ranked(0, 2, max_rank);
  const bool onesided = op.flag("onesided");
  const bool inverse = op.flag("inverse");
  const auto along = [&](int64_t axis) {
    const Dim length = op.has(1)             ? as_dim(op.scalar(1), 1, std::nullopt, "dft_length")
                       : onesided && inverse ? 2 * (x.dim(axis) - 1)
                                             : x.dim(axis);
    require(length, "dft_length must be at least 0", length, 0);
    return fourier(x, axis, length, onesided, inverse);
  };
  return op.has(2) ? for_axis(op, 2, axes_from(0, x.rank() - 1), along)
                   : along(op.axis("axis", op.opset() < 20 ? 1 : -2));
}

Tensor stft(const Call& op) {
  // PyTorch's exporter leaves out the last axis of a real signal.
  const Tensor signal =
      op.ranked(0, 2, 3).rank() == 2 ? reshape(op[0], join(op[0].shape(), 1)) : op[0];
  const Dim total = signal.dim(1);
  const Dim step = as_dim(op.scalar(1), 1, INT32_MAX, "frame_step");
  const Dim length = op.has(2)   ? op.ranked(2, 1).dim(0)
                     : op.has(3) ? as_dim(op.scalar(3), 1, total, "frame_length")
                                 : total;
  require(min(step - 1, total - length),
          "the step must be positive, and the frame at most as long as the signal", length, total);
  const Tensor frames =
      compute(precise, {signal.dim(0), (total - length) / step + 1, length, signal.dim(2)},
              [&](const Index& i) {
                return cast(precise, signal(i[0], i[1] * step + i[2], i[3])) *
                       (op.has(2) ? cast(precise, op[2](i[2])) : 1);
              });
  return convert(signal.dtype(), fourier(frames, 2, length, op.flag("onesided", true), false));
}

/// Triangles between bins that are evenly spaced on the mel scale.
Tensor mel_weights(const Call& op) {
  const Expr length = cast(DType::int64, op.scalar(1));
  const Shape shape = op.output_shape({length / 2 + 1, cast(DType::int64, op.scalar(0))});
  const auto mel = [&](size_t input) { return log1p(cast(precise, op.scalar(input)) / 700); };
  const Tensor bins = compute(precise, {shape[1] + 2}, [&](const Index& i) {
    const Expr hertz = 700 * expm1(mel(3) + (mel(4) - mel(3)) * to_real(precise, i[0]) /
                                                to_real(precise, shape[1] + 2));
    return floor(cast(precise, length + 1) * hertz / cast(precise, op.scalar(2)));
  });
  return compute(op.dtype("output_datatype", DType::float32), shape, [&](const Index& i) {
    const Expr bin = to_real(precise, i[0]);
    const Expr peak = bins(i[1] + 1);
    const Expr foot = select(bin < peak, bins(i[1]), bins(i[1] + 2));
    return select(equal(bin, peak), 1,
                  select(equal(foot, peak), 0, max((bin - foot) / (peak - foot), 0)));
  });
}

}  // namespace

void add_signal_ops(OpTable& table) {
  table.onnx("HannWindow", "size:index; output_datatype periodic", cosine_window(0.5, 0.5, 0));
  table.onnx("HammingWindow", "size:index; alpha beta output_datatype periodic",
             [](const Call& op) {
               const bool is_rounded = op.opset() >= 29;
               return cosine_window(op.real("alpha", is_rounded ? 0.54 : 25.0 / 46),
                                    op.real("beta", is_rounded ? 0.46 : 21.0 / 46), 0)(op);
             });
  table.onnx("BlackmanWindow", "size:index; output_datatype periodic",
             cosine_window(0.42, 0.5, 0.08));
  table.onnx("DFT", "input:float dft_length:index? axis:int64?; axis inverse onesided", dft);
  table.onnx("STFT", "signal:T frame_step:index window:T? frame_length:index? T=float; onesided",
             stft);
  table.onnx("MelWeightMatrix",
             "num_mel_bins:index dft_length:index sample_rate:index lower_edge_hertz:float "
             "upper_edge_hertz:float; output_datatype",
             mel_weights);
}

}  // namespace kpack
