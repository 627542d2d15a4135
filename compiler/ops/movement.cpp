// Ops that move elements about by their indices alone.
#include <algorithm>
#include <span>

#include "compiler/ir/shape_arithmetic.h"
#include "compiler/ops/library.h"

namespace kpack {
namespace {

/// Spreads `values`, which are for `axes`, over all axes. The axes may be run-time values too.
Exprs per_axis(const Exprs& values, const Exprs& axes, int64_t rank, int64_t fallback) {
  Exprs result(static_cast<size_t>(rank), Expr(Dim(fallback)));
  if (values.empty()) return result;
  if (axes.empty() ? std::ssize(values) > rank : values.size() != axes.size()) {
    throw Error("a list has {} values for {} axes", values.size(),
                axes.empty() ? rank : std::ssize(axes));
  }
  for (size_t i = 0; i < values.size(); ++i) {
    const Expr axis = axes.empty() ? Expr(Dim(static_cast<int64_t>(i))) : axes[i];
    if (axis.is(Op::literal)) normalise_axis(axis->value.integer, rank);
    const Expr valid =
        check(axis >= -rank && axis < rank, Scope::label() + ": an axis is out of range");
    for (int64_t a = 0; a < rank; ++a)
      at(result, a) =
          select(valid && (equal(axis, a) || equal(axis, a - rank)), values[i], at(result, a));
  }
  return result;
}

/// A start or end as a position from `low` to `high`.
Expr slice_end(const Expr& value, const Dim& extent, const Expr& low, const Expr& high) {
  // Exporters write a huge number for "all the way", and a symbolic dim is taken to be below it.
  if (value.is(Op::literal) && !extent.is_constant()) {
    if (value->value.integer >= INT32_MAX) return high;
    if (value->value.integer <= -INT32_MAX) return low;
  }
  return clamp(select(value < 0, value + Expr(extent), value), low, high);
}

/// `x[i : i + n]` has at most n items, whatever `i` is.
Dim most_between(const Expr& start, const Expr& end, const Dim& extent) {
  const auto base_and_offset = [](Expr x) {
    int64_t offset = 0;
    for (; x.is(Op::add) && x[1].is(Op::literal) && fits_int32(x[1]->value.integer); x = Expr(x[0]))
      offset += x[1]->value.integer;
    return std::pair(x, offset);
  };
  const auto [first, from] = base_and_offset(start);
  const auto [last, to] = base_and_offset(end);
  return first.same_as(last) && to > from ? to - from : extent;
}

Tensor onnx_slice(const Call& op) {
  Tensor x = op[0];
  const Exprs axes = op.listed_values("axes", 3);
  const Exprs starts = per_axis(op.listed_values("starts", 1), axes, x.rank(), 0);
  const Exprs ends = per_axis(op.listed_values("ends", 2), axes, x.rank(), INT64_MAX);
  const Exprs steps = per_axis(op.listed_values("steps", 4), axes, x.rank(), 1);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim extent = x.dim(axis);
    const Expr step = clamp(at(steps, axis), -INT32_MAX, INT32_MAX);
    if (step.is_value(0)) throw Error("a step must not be 0");
    const Expr back = cast(DType::int64, step < 0);
    const Expr start = slice_end(at(starts, axis), extent, Expr(Dim(0)), Expr(extent) - back);
    const Expr end = slice_end(at(ends, axis), extent, -back, Expr(extent) - back);
    const Expr length =
        (max(select(step < 0, start - end, end - start), 0) + abs(step) - 1) / abs(step);
    const Expr valid = check(!equal(step, 0), Scope::label() + ": a step is 0");
    x = slice(x, axis, symbolic_value(start).value_or(to_dim(start)),
              op.output_dim(select(valid, length, 0), axis,
                            min(extent, step.is_value(1)
                                            ? most_between(at(starts, axis), at(ends, axis), extent)
                                            : extent)),
              to_dim(step));
  }
  return x;
}

/// A size of -1 means all that is left.
Tensor ascend_slice(const Call& op) {
  Tensor x = op[0];
  const Exprs offsets = op.listed_values("offsets", 1);
  const Exprs sizes = op.listed_values("size", 2);
  if (std::ssize(offsets) != x.rank() || std::ssize(sizes) != x.rank())
    throw Error("offsets and size must each have {} values", x.rank());
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim extent = x.dim(axis);
    const Dim offset = as_dim(at(offsets, axis), 0, extent, fmt::format("offset {}", axis));
    const Dim size = op.output_dim(
        select(equal(at(sizes, axis), -1), Expr(extent - offset), at(sizes, axis)), axis, extent);
    require(min(offset, extent - offset - size),
            "a slice must start at 0 or later, and its end must be within the dim", offset + size,
            extent);
    x = slice(x, axis, offset, size);
  }
  return x;
}

Results onnx_split(const Call& op) {
  const int64_t axis = op.axis("axis", 0);
  const Dim extent = op[0].dim(axis);
  Shape lengths;
  for (const Expr& length : op.listed_values("split", 1))
    lengths.push_back(op.output_dim(length, axis, extent, lengths.size()));
  const auto count = static_cast<int64_t>(op.output_count());
  if (op.integer("num_outputs", count) != count)
    throw Error("num_outputs is {}, but there are {} outputs", op.integer("num_outputs"), count);
  const Dim each = ceil_divide(extent, count);
  for (int64_t i = 0, listed = std::ssize(lengths); listed == 0 && i < count; ++i) {
    lengths.push_back(op.opset() >= 18 || op.has("num_outputs") ? clamp(extent - each * i, 0, each)
                                                                : extent / count);
  }
  return split(op[0], axis, lengths);
}

/// Where a padded position reads from, in the modes that repeat the data.
Dim padded_source(const Dim& position, const Dim& extent, const std::string& mode) {
  if (mode == "edge") return clamp(position, 0, extent - 1);
  if (mode == "wrap") return position % extent;
  const Dim folded = max(position, -position);
  const Dim period = max(2 * extent - 2, 1);
  const Dim phase = proves(period - folded) ? folded : folded % period;
  return min(phase, period - phase);
}

/// Negative pads crop first, so that what they remove is not repeated at the other end.
Tensor pad_by_repeating(const Tensor& x, const Index& before, const Shape& shape,
                        const std::string& mode) {
  Index first;
  Shape kept;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    first.push_back(max(-before[axis], 0));
    kept.push_back(min(x.shape()[axis], shape[axis] - before[axis]) - first[axis]);
    require(max(kept[axis] - 1, -shape[axis]),
            "only a constant can pad an empty dim to a larger one", kept[axis], shape[axis]);
  }
  return compute(x.dtype(), shape, [&](Index i) {
    for (size_t axis = 0; axis < i.size(); ++axis) {
      const Dim position = i[axis] - before[axis] - first[axis];
      i[axis] = first[axis] + (inside(position, kept[axis]).is_value(1)
                                   ? position
                                   : padded_source(position, kept[axis], mode));
    }
    return x.stored(i);
  });
}

Tensor onnx_pad(const Call& op) {
  const Tensor& x = op[0];
  const Exprs pads = op.listed_values("pads", 1);
  const Exprs axes = op.listed_values("axes", 3);
  const auto half = axes.empty() ? x.rank() : std::ssize(axes);
  if (std::ssize(pads) != 2 * half)
    throw Error("pads must have {} values, but has {}", 2 * half, pads.size());
  const Exprs begins = per_axis({pads.begin(), pads.begin() + half}, axes, x.rank(), 0);
  const Exprs ends = per_axis({pads.begin() + half, pads.end()}, axes, x.rank(), 0);
  Index before;
  Exprs shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    before.push_back(as_dim(at(begins, axis), -INT32_MAX, INT32_MAX, "a pad"));
    shape.push_back(Expr(x.dim(axis)) + at(begins, axis) + at(ends, axis));
  }
  return pad(x, before, op.output_shape(shape),
             op.choice("mode", {"constant", "reflect", "edge", "wrap"}),
             op.has(2) && op[2].size() != 0 ? op.scalar(2) : Expr(op.real("value", 0)));
}

Tensor center_crop_pad(const Call& op) {
  const Integers axes =
      normalise_axes(op.integers("axes", axes_from(0, op[0].rank())), op[0].rank());
  const Exprs sizes = op.values(1);
  if (sizes.size() != axes.size())
    throw Error("shape must have {} values, but has {}", axes.size(), sizes.size());
  Shape shape = op[0].shape();
  Index before(shape.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = (at(shape, axes[i]) = op.output_dim(sizes[i], axes[i])) - op[0].dim(axes[i]);
    at(before, axes[i]) = max(growth, 0) / 2 - max(-growth, 0) / 2;
  }
  return pad(op[0], before, shape, "constant", 0);
}

Tensor tile(const Call& op) {
  const Tensor& x = op[0];
  Exprs shape = op.values(1);
  if (std::ssize(shape) != x.rank())
    throw Error("repeats must have {} values, but has {}", x.rank(), shape.size());
  for (int64_t axis = 0; axis < x.rank(); ++axis)
    at(shape, axis) = at(shape, axis) * Expr(x.dim(axis));
  return compute(x.dtype(), op.output_shape(shape), [&](Index i) {
    for (int64_t axis = 0; axis < x.rank(); ++axis) at(i, axis) = at(i, axis) % x.dim(axis);
    return x.stored(i);
  });
}

int64_t block_size(const Call& op) {
  if (op.integer("blocksize") < 1) throw Error("blocksize must be positive");
  return op.integer("blocksize");
}

Tensor depth_to_space(const Call& op) {
  const Shape& s = op.ranked(0, 4).shape();
  const Dim block = block_size(op);
  const Dim depth = s[1] / (block * block);
  const Tensor blocks =
      op.choice("mode", {"DCR", "CRD"}) == "DCR"
          ? transpose(reshape(op[0], {s[0], block, block, depth, s[2], s[3]}), {0, 3, 4, 1, 5, 2})
          : transpose(reshape(op[0], {s[0], depth, block, block, s[2], s[3]}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {s[0], depth, s[2] * block, s[3] * block});
}

Tensor space_to_depth(const Call& op) {
  const Shape& s = op.ranked(0, 4).shape();
  const Dim block = block_size(op);
  const Tensor blocks =
      transpose(reshape(op[0], {s[0], s[1], s[2] / block, block, s[3] / block, block}),
                op.choice("mode", {"DCR", "CRD"}) == "DCR" ? Integers{0, 3, 5, 1, 2, 4}
                                                           : Integers{0, 1, 3, 5, 2, 4});
  return reshape(blocks, {s[0], s[1] * block * block, s[2] / block, s[3] / block});
}

Tensor triangle(const Call& op) {
  const Tensor& x = op.ranked(0, 2, max_rank);
  const Expr k = op.has(1) ? op.scalar(1) : Expr(Dim(0));
  return compute(x.dtype(), x.shape(), [&](const Index& i) {
    const Expr diagonal(i.back() - at(i, x.rank() - 2));
    return select(op.flag("upper", true) ? diagonal >= k : diagonal <= k, x.stored(i), 0);
  });
}

Tensor reverse_sequence(const Call& op) {
  const Tensor& x = op.ranked(0, 2, max_rank);
  const int64_t batch = op.axis("batch_axis", 1);
  const int64_t time = op.axis("time_axis", 0);
  const Tensor lengths = conform(op[1], {x.dim(batch)}, "sequence_lens");
  return compute(x.dtype(), x.shape(), [&](const Index& i) {
    const CheckedIndex length(lengths(at(i, batch)), x.dim(time) + 1, false);
    const Expr t(at(i, time));
    const Expr end(length.position);
    return when(length.valid, x.stored(splice(i, time, to_dim(select(t < end, end - 1 - t, t)))),
                0);
  });
}

/// A balanced tree of conditions, so that its depth is no problem however many parts there are.
Expr concat_element(std::span<const Tensor> parts, int64_t axis, const Index& i) {
  if (parts.size() == 1) return parts[0].stored(i);
  const auto left = parts.first(parts.size() / 2);
  Dim middle;
  for (const Tensor& part : left) middle = middle + part.dim(axis);
  return when(
      at(i, axis) < middle, concat_element(left, axis, i),
      concat_element(parts.subspan(left.size()), axis, splice(i, axis, at(i, axis) - middle)));
}

}  // namespace

Tensor transpose(const Tensor& x, const Integers& order) {
  if (std::ssize(order) != x.rank())
    throw Error("the permutation has {} axes, but the rank is {}", order.size(), x.rank());
  if (order == axes_from(0, x.rank())) return x;
  Shape shape;
  for (const int64_t axis : order) shape.push_back(x.dim(axis));
  return compute(x.dtype(), shape, [&](const Index& i) {
    Index source(i.size());
    for (size_t axis = 0; axis < i.size(); ++axis) at(source, order[axis]) = i[axis];
    return x.stored(source);
  });
}

Tensor transpose(const Tensor& x, const std::string& from, const std::string& to) {
  if (std::ssize(from) != x.rank() || !std::ranges::is_permutation(from, to))
    throw Error("a tensor of rank {} in {} cannot be laid out as {}", x.rank(), from, to);
  Integers order;
  for (const char letter : to) order.push_back(static_cast<int64_t>(from.find(letter)));
  return transpose(x, order);
}

Tensor slice(const Tensor& x, int64_t axis, const Dim& start, const Dim& length, const Dim& step) {
  if (start == 0 && step == 1 && length == x.dim(axis)) return x;
  return compute(x.dtype(), splice(x.shape(), axis, length), [&](const Index& i) {
    return x.stored(splice(i, axis, start + at(i, axis) * step));
  });
}

Tensor reverse(const Tensor& x, int64_t axis) {
  return slice(x, axis, x.dim(axis) - 1, x.dim(axis), -1);
}

Tensor pick(const Tensor& x, int64_t axis, const Dim& index) {
  return compute(x.dtype(), splice(x.shape(), axis, Shape{}), [&](const Index& i) {
    return x.stored(join(part(i, 0, axis), index, part(i, axis)));
  });
}

Tensors split(const Tensor& x, int64_t axis, const Shape& lengths) {
  Tensors parts;
  Dim start;
  for (const Dim& length : lengths) {
    parts.push_back(slice(x, axis, start, length));
    start = start + length;
  }
  require_equal(start, x.dim(axis), "the sum of the parts and the dim that is split must be equal");
  return parts;
}

Tensor pad(const Tensor& x, const Index& before, const Shape& shape, const std::string& mode,
           const Expr& value) {
  if (mode != "constant") return pad_by_repeating(x, before, shape, mode);
  return compute(x.dtype(), shape, [&](Index i) {
    std::ranges::transform(i, before, i.begin(), std::minus<>());
    return when(inside(i, x.shape()), x.stored(i), cast(x.dtype(), value));
  });
}

Tensor concat(const Tensors& parts, int64_t axis) {
  Tensors filled;
  Dim extent;
  for (const Tensor& item : parts) {
    if (item.rank() != parts[0].rank())
      throw Error("the inputs have ranks {} and {}, which must be equal", parts[0].rank(),
                  item.rank());
    if (item.dim(axis) != 0)
      filled.push_back(conform(item, splice(parts[0].shape(), axis, item.dim(axis)), "an input"));
    extent = extent + item.dim(axis);
  }
  return compute(parts[0].dtype(), splice(parts[0].shape(), axis, extent),
                 [&](const Index& i) { return concat_element(filled, axis, i); });
}

Tensor stack(const Tensors& parts, int64_t axis) {
  Tensors layers;
  for (const Tensor& item : parts)
    layers.push_back(reshape(item, join(part(item.shape(), 0, axis), 1, part(item.shape(), axis))));
  return concat(layers, axis);
}

void add_movement_ops(OpTable& table) {
  const auto permute = [](const Call& op) {
    Integers reversed = axes_from(0, op[0].rank());
    std::ranges::reverse(reversed);
    return transpose(op[0], normalise_axes(op.listed("perm", 1).value_or(reversed), op[0].rank()));
  };
  table.onnx("Transpose", "data:any; perm", permute);
  table.ascend("Transpose", "x:any perm:index", permute);
  table.ascend("TransposeD", "x:any", permute);
  table.onnx("Slice",
             "data:any starts:index? ends:index? axes:index? steps:index?; axes ends starts",
             onnx_slice);
  table.ascend("Slice", "x:any offsets:index size:index", ascend_slice);
  table.ascend("SliceD", "x:any", ascend_slice);
  table.onnx("Concat", "inputs:T*; axis",
             [](const Call& op) { return concat(op.inputs(), op.axis("axis")); });
  for (const char* name : {"ConcatD", "ConcatV2D"}) {
    table.ascend(name, "x:T*",
                 [](const Call& op) { return concat(op.inputs(), op.axis("concat_dim")); });
  }
  table.onnx("Split", "input:any split:int64?; axis num_outputs split", onnx_split);
  table.ascend("SplitD", "x:any", [](const Call& op) {
    const int64_t count = op.integer("num_split");
    if (count != static_cast<int64_t>(op.output_count()))
      throw Error("num_split is {}, but there are {} outputs", count, op.output_count());
    return split(op[0], op.axis("split_dim"),
                 Shape(op.output_count(), op[0].dim(op.axis("split_dim")) / count));
  });
  table.onnx("Pad", "data:T pads:int64? constant_value:T? axes:index?; mode pads value", onnx_pad);
  table.onnx("CenterCropPad", "input_data:any shape:index; axes", center_crop_pad);
  table.onnx("Tile", "input:any repeats:int64", tile);
  table.onnx("DepthToSpace", "input:any; blocksize mode", depth_to_space);
  table.onnx("SpaceToDepth", "input:any; blocksize mode", space_to_depth);
  table.onnx("Trilu", "input:any k:int64?; upper", triangle);
  table.onnx("ReverseSequence", "input:any sequence_lens:int64; batch_axis time_axis",
             reverse_sequence);
}

}  // namespace kpack
