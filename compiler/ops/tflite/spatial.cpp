// TFLite's ops that change the height and width of an NHWC image: resizes, and moves by blocks.
#include <algorithm>

#include "compiler/ops/interpolation.h"
#include "compiler/ops/tflite/tflite.h"

namespace kpack {
namespace {

Shape new_size(const Call& op) {
  const Exprs listed = op.values(1);
  if (listed.size() != 2) throw Error("the size must be 2 positive values");
  const Shape size = {listed_dim(op, listed[0], 0, 1), listed_dim(op, listed[1], 0, 2)};
  require(min(size[0], size[1]) - 1, "the size must be 2 positive values", size[0], size[1]);
  const Shape& shape = op.ranked(0, 4).shape();
  require(min(shape[1], shape[2]) - 1, "the image must not be empty", shape[1], shape[2]);
  return size;
}

/// 1 if the first and last of `count` outputs lie on the first and last inputs.
Dim corner_of(const Call& op, const Dim& count) {
  return op.flag("align_corners") ? min(count - 1, 1) : 0;
}

Tensor tflite_resize(const Call& op, Tensor x, bool is_linear) {
  constexpr DType real = DType::float32;
  const Shape size = new_size(op);
  for (const int64_t axis : {2, 1}) {
    const Dim extent = x.dim(axis);
    const Dim count = at(size, axis - 1);
    const Dim corner = corner_of(op, count);
    const double half = op.flag("half_pixel_centers") ? 0.5 : 0;
    const Tensor positions = compute(real, {count}, [&](const Index& i) {
      const Expr p = (to_real(real, i[0]) + half) *
                     (to_real(real, extent - corner) / to_real(real, count - corner));
      return is_linear ? p - half : op.flag("align_corners") ? round_away(p) : floor(p);
    });
    x = compute(x.dtype(), splice(x.shape(), axis, count), [&](const Index& i) {
      const Expr p = positions(at(i, axis));
      const auto sample = [&](const Expr& whole) {
        return x(splice(i, axis, nearest_index(whole, extent)));
      };
      return is_linear ? sample(floor(p)) * (1 - (p - floor(p))) + sample(ceil(p)) * (p - floor(p))
                       : sample(p);
    });
  }
  return x;
}

Tensor unsigned_bilinear(const Call& op) {
  const Tensor reals = tflite_resize(op, convert(DType::float32, op[0]), true);
  return map(DType::uint8, {reals}, [](const Exprs& v) { return v[0] + 0.5; });
}

/// Where an output index lies in the input, in 1024ths of a pixel.
struct Between {
  Between(const Call& op, const Dim& index, const Dim& extent, const Dim& count) {
    const Dim corner = corner_of(op, count);
    const Dim step = ((extent - corner) * 1024 + (count - corner) / 2) / (count - corner);
    const Dim position =
        max(index * step + (op.flag("half_pixel_centers") ? step / 2 - 512 : 0), 0);
    first = min(position / 1024, extent - 1);
    second = min(position / 1024 + 1, extent - 1);
    fraction = position % 1024;
  }

  Expr mix(const std::function<Expr(const Dim&)>& sample) const {
    const Expr a = sample(first);
    return a * 1024 + (sample(second) - a) * to_real(a.dtype(), fraction);
  }

  Dim first;
  Dim second;
  Dim fraction;
};

Tensor quantised_bilinear(const Call& op) {
  const Shape size = new_size(op);
  const Tensor& x = op[0];
  const DType wide = x.dtype() == DType::int8 ? word : DType::int64;
  return compute(x.dtype(), {x.dim(0), size[0], size[1], x.dim(3)}, [&](const Index& i) {
    const Between columns(op, i[2], x.dim(2), size[1]);
    const Expr sum = Between(op, i[1], x.dim(1), size[0]).mix([&](const Dim& row) {
      return cast(wide, columns.mix([&](const Dim& column) {
        return cast(word, x(i[0], row, column, i[3]));
      }));
    });
    return (sum + (1 << 19) - cast(wide, sum < 0)) >> 20;
  });
}

Dim block_size(const Call& op) {
  if (op.integer("block_size") < 1) throw Error("block_size must be positive");
  return op.integer("block_size");
}

Tensor swap_middle(const Tensor& x, const Shape& parts, const Shape& whole) {
  return reshape(transpose(reshape(x, parts), {0, 1, 3, 2, 4}), whole);
}

Tensor space_to_depth(const Call& op) {
  const Shape& s = op.ranked(0, 4).shape();
  const Dim block = block_size(op);
  return swap_middle(op[0], {s[0], s[1] / block, block, s[2] / block, block * s[3]},
                     {s[0], s[1] / block, s[2] / block, block * block * s[3]});
}

Tensor depth_to_space(const Call& op) {
  const Shape& s = op.ranked(0, 4).shape();
  const Dim block = block_size(op);
  return swap_middle(op[0], {s[0], s[1], s[2], block, s[3] / block},
                     {s[0], s[1] * block, s[2] * block, s[3] / (block * block)});
}

/// The block, and the padding or crop at both ends, of each axis that follows the batch.
struct Blocks {
  explicit Blocks(const Call& op) {
    const Integers sizes = op.known_integers(1);
    const Shape ends = listed_dims(op, 2);
    if (std::ssize(sizes) >= op[0].rank() || ends.size() != 2 * sizes.size() ||
        std::ranges::any_of(sizes, [](int64_t size) { return size < 1; })) {
      throw Error("each spatial axis needs a positive block, and two margins");
    }
    for (const Dim& end : ends) require(end, "a margin must be at least 0", end, 0);
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      shape.emplace_back(sizes[axis]);
      before.emplace_back(ends[2 * axis]);
      margins.emplace_back(ends[2 * axis] + ends[2 * axis + 1]);
    }
  }

  Shape shape;
  Index before;
  Shape margins;
};

Tensor space_to_batch(const Call& op) {
  const Tensor& x = op[0];
  const Blocks blocks(op);
  Shape shape = splice(x.shape(), 0, x.dim(0) * volume(blocks.shape));
  for (size_t a = 0; a < blocks.shape.size(); ++a) {
    const Dim padded = shape[a + 1] + blocks.margins[a];
    shape[a + 1] = padded / blocks.shape[a];
    require_equal(shape[a + 1] * blocks.shape[a], padded,
                  "a padded dim in whole blocks and in all must be equal");
  }
  return compute(x.dtype(), shape, [&](Index i) {
    const Index within_block = unflatten(i[0] / x.dim(0), blocks.shape);
    i[0] = i[0] % x.dim(0);
    for (size_t a = 0; a < blocks.shape.size(); ++a)
      i[a + 1] = i[a + 1] * blocks.shape[a] + within_block[a] - blocks.before[a];
    return when(inside(i, x.shape()), x.stored(i), cast(x.dtype(), stored_zero(op)));
  });
}

Tensor batch_to_space(const Call& op) {
  const Tensor& x = op[0];
  const Blocks blocks(op);
  Shape shape = splice(x.shape(), 0, x.dim(0) / volume(blocks.shape));
  require_equal(shape[0] * volume(blocks.shape), x.dim(0),
                "the batch in whole blocks and in all must be equal");
  for (size_t a = 0; a < blocks.shape.size(); ++a) {
    const Dim whole = shape[a + 1] * blocks.shape[a];
    shape[a + 1] = whole - blocks.margins[a];
    require(shape[a + 1], "the crops must be at most the dim", blocks.margins[a], whole);
  }
  return compute(x.dtype(), shape, [&](Index i) {
    Dim within_block;
    for (size_t a = 0; a < blocks.shape.size(); ++a) {
      const Dim position = i[a + 1] + blocks.before[a];
      within_block = within_block * blocks.shape[a] + position % blocks.shape[a];
      i[a + 1] = position / blocks.shape[a];
    }
    return x.stored(splice(i, 0, within_block * shape[0] + i[0]));
  });
}

}  // namespace

void add_tflite_spatial_ops(OpTable& table) {
  table.tflite("RESIZE_NEAREST_NEIGHBOR", "input:any size:int32; align_corners half_pixel_centers",
               [](const Call& op) { return tflite_resize(op, op[0], false); });
  table.tflite(
      "RESIZE_BILINEAR",
      "input:float32|byte|int16 size:int32; align_corners half_pixel_centers old_height old_width",
      [](const Call& op) {
        return op[0].dtype() == DType::uint8 ? unsigned_bilinear(op)
               : is_quantised(op)            ? quantised_bilinear(op)
                                             : tflite_resize(op, op[0], true);
      });
  table.tflite("SPACE_TO_DEPTH", "input:any; block_size", space_to_depth);
  table.tflite("DEPTH_TO_SPACE", "input:any; block_size", depth_to_space);
  table.tflite("SPACE_TO_BATCH_ND", "input:any block_shape:int32 paddings:int32", space_to_batch);
  table.tflite("BATCH_TO_SPACE_ND", "input:any block_shape:int32 crops:int32", batch_to_space);
}

}  // namespace kpack
