// Ops that read an image between its pixels, at positions that come from a tensor.
#include "compiler/ir/procedure.h"
#include "compiler/ops/interpolation.h"
#include "compiler/ops/window.h"

namespace kpack {
namespace {

/// Reads pixels at whole coordinates.
using Pixels = std::function<Expr(const Exprs& coordinates)>;

/// The pixels of one plane. Outside it they are zero, or else those of its edge.
Pixels pixels_of(const Tensor& x, const Index& plane, bool zero_outside) {
  return [=](const Exprs& coordinates) {
    Index index = plane;
    Expr is_inside = literal(DType::boolean, 1);
    for (const Expr& c : coordinates) {
      const Dim& extent = x.shape()[index.size()];
      is_inside = is_inside && c >= 0 && c < to_real(c.dtype(), extent);
      index.push_back(nearest_index(c, extent));
    }
    const Expr value = when(x.size() > 0, x(index), 0);
    return zero_outside ? select(is_inside, value, 0) : value;
  };
}

/// Linear or cubic interpolation along every axis.
Expr interpolate(const Pixels& pixels, Exprs position, bool cubic, size_t axis = 0) {
  if (axis == position.size()) return pixels(position);
  const Expr exact = position[axis];
  Expr sum = 0;
  for (int tap = cubic ? -1 : 0; tap <= (cubic ? 2 : 1); ++tap) {
    position[axis] = floor(exact) + tap;
    const Expr value = cast(exact.dtype(), interpolate(pixels, position, cubic, axis + 1));
    sum = sum + value * (cubic ? cubic_weight(position[axis] - exact, -0.75)
                               : linear_weight(position[axis] - exact));
  }
  return sum;
}

Expr reflect(const Expr& x, const Expr& low, const Expr& high) {
  const Expr span = high - low;
  const Expr phase = abs(x - low) - 2 * span * floor(abs(x - low) / (2 * span));
  return select(span > 0, high - abs(phase - span), low);
}

Tensor grid_sample(const Call& op) {
  const Tensor& x = op.ranked(0, 3, 5);
  const int64_t count = x.rank() - 2;
  const Shape places = part(op.ranked(1, x.rank()).shape(), 1, count + 1);
  const Tensor grid = conform(op[1], join(x.dim(0), places, count), "the grid");
  const std::string mode = op.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string padding = op.choice("padding_mode", {"zeros", "border", "reflection"});
  const double margin = op.flag("align_corners") ? 0 : 0.5;
  const auto padded = [&](const Expr& c, int64_t a) {
    const Expr last = to_real(c.dtype(), x.dim(a + 2) - 1);
    if (padding == "zeros") return c;
    return clamp(
        padding == "reflection" ? reflect(c, literal(c.dtype(), -margin), last + margin) : c, 0,
        last);
  };
  return compute(x.dtype(), join(x.dim(0), x.dim(1), places), [&](const Index& i) {
    const bool cubic = mode.ends_with("cubic");
    Exprs position;
    for (int64_t a = 0; a < count; ++a) {
      const Expr g = grid(i[0], part(i, 2), count - 1 - a);  // The grid lists x first.
      const Expr c = (g + 1) * 0.5 * (to_real(g.dtype(), x.dim(a + 2) - 1) + 2 * margin) - margin;
      position.push_back(mode == "nearest" ? round(padded(c, a)) : cubic ? c : padded(c, a));
    }
    const Pixels pixels = [&](Exprs whole) {
      for (int64_t a = 0; cubic && a < count; ++a) at(whole, a) = round(padded(at(whole, a), a));
      return pixels_of(x, part(i, 0, 2), padding == "zeros")(whole);
    };
    return mode == "nearest" ? pixels(position) : interpolate(pixels, position, cubic);
  });
}

Tensor affine_grid(const Call& op) {
  const Exprs size = op.values(1);
  const int64_t count = std::ssize(size) - 2;
  if (count < 1) throw Error("size must list N, C and the spatial dims");
  const Tensor theta = conform(op[0], {op.ranked(0, 3).dim(0), count, count + 1}, "theta");
  Shape places;
  for (int64_t a = 0; a < count; ++a) places.push_back(op.output_dim(at(size, a + 2), a + 1));
  return compute(theta.dtype(), join(theta.dim(0), places, count), [&](const Index& i) {
    Expr sum = theta(i[0], i.back(), count);
    for (int64_t a = 0; a < count; ++a) {
      const Expr extent = to_real(sum.dtype(), at(places, a));
      const Expr twice = to_real(sum.dtype(), 2 * at(i, a + 1));
      const Expr unit =
          op.flag("align_corners") ? twice / max(extent - 1, 1) - 1 : (twice + 1) / extent - 1;
      sum = sum + theta(i[0], i.back(), count - 1 - a) * unit;
    }
    return sum;
  });
}

Tensor roi_align(const Call& op) {
  const Tensor& x = op.ranked(0, 4);
  const Tensor rois = conform(op[1], {op.ranked(1, 2).dim(0), 4}, "rois");
  const Tensor batch = conform(op[2], {rois.dim(0)}, "batch_indices");
  const Shape bins = {op.integer("output_height", 1), op.integer("output_width", 1)};
  const bool averages = op.choice("mode", {"avg", "max"}) == "avg";
  const bool shifts = (op.opset() >= 16 || op.has("coordinate_transformation_mode")) &&
                      op.choice("coordinate_transformation_mode",
                                {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const int64_t ratio = op.integer("sampling_ratio", 0);

  // By region and axis, y first.
  const auto corner = [&](const Index& i, int64_t end) {
    return rois(i[0], end + 1 - i[1]) * op.real("spatial_scale", 1) - (shifts ? 0.5 : 0);
  };
  const Tensor bin_size = compute(widened(x.dtype()), {rois.dim(0), 2}, [&](const Index& i) {
    const Expr length = corner(i, 2) - corner(i, 0);
    return (shifts ? length : max(length, 1)) /
           to_real(length.dtype(), bins[0] + (bins[1] - bins[0]) * i[1]);
  });
  const Tensor samples = map(bin_size, [&](const Expr& size) {
    return ratio > 0 ? literal(size.dtype(), static_cast<double>(ratio)) : ceil(size);
  });
  const Dim most = ratio > 0 ? ratio
                             : as_dim(max(reduce_axes(Op::maximum, samples, {0, 1})(0, 0), 0), 0,
                                      1 << 16, "the samples in a bin");

  return compute(x.dtype(), join(rois.dim(0), x.dim(1), bins), [&](const Index& i) {
    const CheckedIndex image(batch(i[0]), x.dim(0), false);
    const Op combiner = averages ? Op::add : Op::maximum;
    const Expr total = reduce_over(combiner, {most, most}, [&](const Index& k) {
      Exprs position;
      Expr exists = image.valid;
      Expr is_near = literal(DType::boolean, 1);
      for (int64_t a = 0; a < 2; ++a) {
        const auto real = [&](const Dim& dim) { return to_real(samples.dtype(), dim); };
        const Expr c =
            corner({i[0], a}, 0) +
            (real(at(i, a + 2)) + (real(at(k, a)) + 0.5) / samples(i[0], a)) * bin_size(i[0], a);
        exists = exists && real(at(k, a)) < samples(i[0], a);
        is_near = is_near && c >= -1 && c <= real(x.dim(a + 2));
        position.push_back(clamp(c, 0, real(x.dim(a + 2) - 1)));
      }
      // As specified, "max" takes the largest of the four weighted pixels, not of their sum.
      Expr value = identity_of(combiner, samples.dtype());
      for (const int corner_number : {0, 1, 2, 3}) {
        const Exprs whole = {floor(position[0]) + corner_number / 2,
                             floor(position[1]) + corner_number % 2};
        const Expr weight =
            linear_weight(whole[0] - position[0]) * linear_weight(whole[1] - position[1]);
        value =
            binary(combiner, value, pixels_of(x, {image.position, i[1]}, false)(whole) * weight);
      }
      return when(exists, select(is_near, value, 0), identity_of(combiner, value.dtype()));
    });
    const Expr count = max(samples(i[0], 0), 0) * max(samples(i[0], 1), 0);
    return select(count > 0, averages ? total / count : total, 0);
  });
}

/// Samples every tap first; what is left is a plain product.
Tensor deform_conv(const Call& op) {
  const Tensor& x = op.ranked(0, 3, 5);
  const Tensor w = widen(op.ranked(1, x.rank()));
  const int64_t count = x.rank() - 2;
  const Dim groups = op.integer("group", 1);
  const Dim offset_groups = op.integer("offset_group", 1);
  const Window window(part(x.shape(), 2), part(w.shape(), 2), Window::Settings::of(op));
  const Dim taps = volume(window.kernel);
  const Dim per_group = filters_per_group(x.dim(1), w.dim(1), w.dim(0), groups);
  require_equal(x.dim(1) / offset_groups * offset_groups, x.dim(1),
                "the channels in whole offset groups and in all must be equal");
  const Tensor offsets =
      conform(op[2], join(x.dim(0), offset_groups * taps * count, window.output), "the offsets");
  const Shape mask_shape = join(x.dim(0), offset_groups * taps, window.output);
  const Tensor mask =
      op.has(4) ? conform(op[4], mask_shape, "the mask") : fill(x.dtype(), mask_shape, 1);

  const Tensor sampled =
      compute(w.dtype(), join(x.dim(0), x.dim(1), taps, window.output), [&](const Index& i) {
        const Dim channel = i[1] / (x.dim(1) / offset_groups) * taps + i[2];
        Exprs position;
        for (const Dim& base : window.source(part(i, 3), unflatten(i[2], window.kernel))) {
          position.push_back(to_real(w.dtype(), base) +
                             offsets(i[0], channel * count + std::ssize(position), part(i, 3)));
        }
        return interpolate(pixels_of(x, part(i, 0, 2), true), position, false) *
               mask(i[0], channel, part(i, 3));
      });
  const Tensor sums =
      compute(w.dtype(), join(x.dim(0), w.dim(0), window.output), [&](const Index& i) {
        return sum_over({w.dim(1), taps}, [&](const Index& k) {
          return sampled(i[0], i[1] / per_group * w.dim(1) + k[0], k[1], part(i, 2)) *
                 w(i[1], k[0], unflatten(k[1], window.kernel));
        });
      });
  return convert(x.dtype(), add_channel_bias(sums, op.optional(3)));
}

/// A region is its image's number, and then x and y of its first and its last pixel. A bin that
/// lies outside the image gives 0.
Tensor max_roi_pool(const Call& op) {
  const Tensor& x = op.ranked(0, 4);
  const Tensor regions = conform(op[1], {op.ranked(1, 2).dim(0), 5}, "the regions");
  const Integers bins = op.integers("pooled_shape");
  if (bins.size() != 2 || bins[0] < 1 || bins[1] < 1)
    throw Error("pooled_shape must be 2 positive values");
  // [region, axis, bin, start or end]
  const Shape shape = {regions.dim(0), 2, std::max(bins[0], bins[1]), 2};
  const Tensor edges = compute(DType::int32, shape, [&](const Index& i) {
    const auto pixel = [&](const Dim& field) {
      const Expr scaled = regions(i[0], field - i[1]) * op.real("spatial_scale", 1);
      return copysign(floor(abs(scaled) + 0.5), scaled);
    };
    const auto by_axis = [&](const Dim& rows, const Dim& columns) {
      return cast(widened(x.dtype()), item_at({rows, columns}, i[1]));
    };
    const Expr size = max(pixel(4) - pixel(2) + 1, 1) / by_axis(bins[0], bins[1]);
    const Expr place = to_real(size.dtype(), i[2] + i[3]) * size;
    return clamp(select(i[3] < Dim(1), floor(place), ceil(place)) + pixel(2), 0,
                 by_axis(x.dim(2), x.dim(3)));
  });
  ProcedureBuilder p;
  const Tensor y = p.buffer(x.dtype(), join(regions.dim(0), x.dim(1), bins[0], bins[1]));
  p.loop(y.shape(), [&](const Index& i) {
    const auto edge = [&](int axis, int end) {
      return to_dim(clamp(cast(DType::int64, edges(i[0], axis, at(i, 2 + axis), end)), 0,
                          Expr(x.dim(2 + axis))));
    };
    const CheckedIndex image(cast(DType::int64, regions(i[0], 0)), x.dim(0), false);
    const Expr is_empty = edge(0, 1) <= edge(0, 0) || edge(1, 1) <= edge(1, 0);
    const Expr peak = p.variable(select(is_empty, literal(widened(x.dtype()), 0), -HUGE_VAL));
    p.branch(image.valid, [&] {
      p.loop(edge(0, 0), edge(0, 1), [&](const Dim& row) {
        p.loop(edge(1, 0), edge(1, 1), [&](const Dim& column) {
          p.set(peak, max(peak, x(image.position, i[1], row, column)));
        });
      });
    });
    p.set(y(i), peak);
  });
  return p.finish()[0];
}

}  // namespace

void add_sampling_ops(OpTable& table) {
  table.onnx("GridSample", "X:number grid:float; align_corners mode padding_mode", grid_sample);
  table.onnx("AffineGrid", "theta:float size:int64; align_corners", affine_grid);
  table.onnx("RoiAlign",
             "X:T rois:T batch_indices:int64 T=float; coordinate_transformation_mode mode "
             "output_height output_width sampling_ratio spatial_scale",
             roi_align);
  table.onnx("MaxRoiPool", "X:T rois:T T=float; pooled_shape spatial_scale", max_roi_pool);
  table.onnx("DeformConv",
             "X:T W:T offset:T B:T? mask:T? T=float; dilations group kernel_shape offset_group "
             "pads strides",
             deform_conv);
}

}  // namespace kpack
