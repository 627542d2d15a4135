// The rest of what ONNX Runtime runs on a CPU and converters write: early forms of standard ops,
// and ops that ONNX had as experiments before opset 10.
#include "compiler/ir/procedure.h"
#include "compiler/ops/interpolation.h"
#include "compiler/ops/ort/standard.h"

namespace kpack {
namespace {

/// The distance from each row of one matrix to each of another.
Tensor distances(const Call& op) {
  const bool is_squared = op.choice("metric", {"sqeuclidean", "euclidean"}) == "sqeuclidean";
  const Tensor& a = op.ranked(0, 2);
  const Tensor b = conform(op[1], {op.ranked(1, 2).dim(0), a.dim(1)}, "input 1");
  return compute(a.dtype(), {a.dim(0), b.dim(0)}, [&](const Index& i) {
    const Expr sum = sum_over({a.dim(1)}, [&](const Index& k) {
      const Expr difference = a(i[0], k) - b(i[1], k);
      return difference * difference;
    });
    return is_squared ? sum : sqrt(sum);
  });
}

/// Gauss-Jordan elimination with partial pivoting, on each matrix beside an identity.
Tensor inverse(const Call& op) {
  const Tensor& x = op.ranked(0, 2, max_rank);
  const Dim n = require_equal(x.dim(-2), x.dim(-1), "the last two dims must be equal");
  const int64_t last = x.rank() - 1;
  const Tensor identity = compute(widened(x.dtype()), x.shape(), [&](const Index& i) {
    return equal(at(i, last - 1), at(i, last));
  });
  ProcedureBuilder p;
  const Tensor a = p.buffer(concat({widen(x), identity}, last));
  p.loop(part(x.shape(), 0, last - 1), [&](const Index& b) {
    p.loop(0, n, [&](const Dim& k) {
      const Expr pivot = p.variable(Expr(k));
      p.loop(k + 1, n, [&](const Dim& row) {
        p.set(pivot, select(abs(a(b, row, k)) > abs(a(b, to_dim(pivot), k)), Expr(row), pivot));
      });
      const Expr divisor = p.variable(a(b, to_dim(pivot), k));
      p.loop(0, 2 * n, [&](const Dim& column) {
        const Expr held = p.variable(a(b, to_dim(pivot), column));
        p.set(a(b, to_dim(pivot), column), a(b, k, column));
        p.set(a(b, k, column), held / divisor);
      });
      p.loop(0, n, [&](const Dim& row) {
        p.branch(!equal(row, k), [&] {
          const Expr factor = p.variable(a(b, row, k));
          p.loop(0, 2 * n, [&](const Dim& column) {
            p.set(a(b, row, column), a(b, row, column) - factor * a(b, k, column));
          });
        });
      });
    });
  });
  return convert(x.dtype(), slice(p.finish()[0], last, n, n));
}

/// TensorFlow's. A box is top, left, bottom and right, as fractions of the image.
Tensor crop_and_resize(const Call& op) {
  const Tensor& x = op.ranked(0, 4);
  const Tensor boxes = conform(op[1], {op.ranked(1, 2).dim(0), 4}, "the boxes");
  const Tensor images = conform(op[2], {boxes.dim(0)}, "batch_indices");
  const Exprs listed = op.values(3);
  if (listed.size() != 2) throw Error("crop_size must be 2 values");
  const Shape size = {op.output_dim(listed[0], 2), op.output_dim(listed[1], 3)};
  const bool is_linear = op.choice("mode", {"bilinear", "nearest"}) == "bilinear";
  return compute(x.dtype(), join(boxes.dim(0), x.dim(1), size), [&](const Index& i) {
    const CheckedIndex image(images(i[0]), x.dim(0), false);
    Exprs place;
    Expr is_inside = image.valid;
    for (int64_t a = 0; a < 2; ++a) {
      const Expr span = to_real(x.dtype(), x.dim(2 + a) - 1);
      const Expr low = boxes(i[0], a);
      const Expr high = boxes(i[0], a + 2);
      const Expr step = (high - low) * span / to_real(x.dtype(), max(at(size, a) - 1, 1));
      const Expr& p = place.emplace_back(
          select(at(size, a) <= Dim(1), 0.5 * (low + high) * span,
                 select(at(i, 2 + a) < at(size, a) - 1,
                        low * span + to_real(x.dtype(), at(i, 2 + a)) * step, high * span)));
      is_inside = is_inside && p >= 0 && p <= span;
    }
    const auto along = [&](const Expr& p, const Dim& extent, const auto& sample) {
      if (!is_linear) return sample(nearest_index(floor(p + 0.5), extent));
      const Expr first = sample(nearest_index(floor(p), extent));
      return first + (sample(nearest_index(ceil(p), extent)) - first) * (p - floor(p));
    };
    const Expr value = along(place[0], x.dim(2), [&](const Dim& row) {
      return along(place[1], x.dim(3),
                   [&](const Dim& column) { return x(image.position, i[1], row, column); });
    });
    return when(is_inside, value, op.real("extrapolation_value", 0));
  });
}

/// `border` is left, top, right and bottom. `scale` is a height and a width to keep instead.
Tensor crop(const Call& op) {
  const Integers border = op.integers("border");
  const Integers size = op.integers("scale", Integers{});
  if (border.size() != 4 || (!size.empty() && size.size() != 2))
    throw Error("border must be 4 values, and scale 2");
  Tensor x = op.ranked(0, 4);
  for (const int64_t axis : {2, 3}) {
    const Dim start = at(border, 3 - axis);
    const Dim length =
        size.empty() ? x.dim(axis) - start - at(border, 5 - axis) : Dim(at(size, axis - 2));
    require(min(min(start, length), x.dim(axis) - start - length),
            "the crop must end within the image", start + length, x.dim(axis));
    x = slice(x, axis, start, length);
  }
  return x;
}

Tensor scale_image(const Call& op) {
  const Tensor scaled =
      map(op.ranked(0, 4), [&](const Expr& x) { return x * op.real("scale", 1); });
  return add_channel_bias(scaled, constant(Array::of(scaled.dtype(), op.reals("bias"))));
}

void add_experimental_ops(OpTable& table) {
  table.onnx("Affine", "X:float32; alpha beta", [](const Call& op) {
    return map(op[0], [&](const Expr& x) { return x * op.real("alpha", 1) + op.real("beta", 0); });
  });
  table.onnx("Scale", "input:float32; scale", [](const Call& op) {
    return map(op[0], [&](const Expr& x) { return x * op.real("scale", 1); });
  });
  for (const auto& [name, inner] :
       {std::pair("ScaledTanh", "Tanh"), {"ParametricSoftplus", "Softplus"}}) {
    table.onnx(name, "X:float32; alpha beta", [inner](const Call& op) {
      return map(op[0], [&](const Expr& x) {
        return Activation::named(inner)(x * op.real("beta")) * op.real("alpha");
      });
    });
  }
  table.onnx("ImageScaler", "input:float32; bias scale", scale_image);
  table.onnx("Crop", "input:float32; border scale", crop);
  table.onnx("DynamicSlice", "data:any starts:index ends:index axes:index?",
             table.find(Dialect::onnx, "Slice")->lower);
}

}  // namespace

void add_ort_other_ops(OpTable& table) {
  add_experimental_ops(table);
  for (const auto& [name, signature] :
       {std::pair("GatherND", "data:any indices:index"),
        {"GridSample", "X:float grid:float; align_corners mode padding_mode"},
        {"Range", "start:T limit:T delta:T T=signed|float"},
        {"Trilu", "X:any k:int64?; upper"}}) {
    table.custom(std::string("com.microsoft.") + name, signature,
                 table.find(Dialect::onnx, name)->lower);
  }
  table.custom("com.microsoft.ExpandDims", "X:any axis:int32", [](const Call& op) {
    return apply_standard(op, "Unsqueeze", {op[0], convert(DType::int64, reshape(op[1], {1}))});
  });
  table.custom("com.microsoft.MatMulInteger16", "A:int16 B:int16", [](const Call& op) {
    return matmul(convert(DType::int32, op[0]), convert(DType::int32, op[1]));
  });
  table.custom("com.microsoft.CDist", "A:T B:T T=float32|float64; metric", distances);
  table.custom("com.microsoft.Inverse", "X:float", inverse);
  table.custom("com.microsoft.CropAndResize",
               "X:T rois:T batch_indices:int32 crop_size:int32 T=float32; extrapolation_value mode",
               crop_and_resize);
}

}  // namespace kpack
