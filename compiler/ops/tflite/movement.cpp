// TFLite's ops that move elements. As in LiteRT, shapes follow from operands and options: those
// that a file declares may be placeholders.
#include <algorithm>
#include <numeric>

#include "compiler/ops/tflite/tflite.h"

namespace kpack {
namespace {

/// Where the input starts in the output, and the output's shape.
std::pair<Index, Shape> padding_of(const Call& op) {
  const Exprs pads = op.values(1);
  if (std::ssize(pads) != 2 * op[0].rank())
    throw Error("input 1 must have {} values", 2 * op[0].rank());
  const auto padding = [&](int64_t item) {
    const Dim pad = as_dim(at(pads, item), 0, INT32_MAX, "a padding");
    require(pad, "a padding must not be negative", pad, 0);
    return pad;
  };
  Index before;
  Shape shape;
  for (int64_t axis = 0; axis < op[0].rank(); ++axis) {
    before.push_back(padding(2 * axis));
    padding(2 * axis + 1);
    const Expr padded = Expr(op[0].dim(axis)) + at(pads, 2 * axis) + at(pads, 2 * axis + 1);
    shape.push_back(listed_dim(op, padded, 0, axis));
  }
  return {before, shape};
}

Tensor tflite_pad(const Call& op) {
  const auto [before, shape] = padding_of(op);
  return pad(op[0], before, shape, "constant", op.has(2) ? op.scalar(2) : stored_zero(op));
}

/// The symmetric mode repeats the edge, and the other does not.
Tensor mirror_pad(const Call& op) {
  const auto [before, shape] = padding_of(op);
  const int64_t edge = op.flag("symmetric") ? 1 : 0;
  for (int64_t axis = 0; axis < op[0].rank(); ++axis) {
    const Dim widest = max(at(before, axis), at(shape, axis) - op[0].dim(axis) - at(before, axis));
    const Dim room = max(op[0].dim(axis) - 1 + edge, 0);
    require(room - widest, "a padding must be at most what there is to mirror", widest, room);
  }
  return compute(op[0].dtype(), shape, [&](Index i) {
    for (size_t axis = 0; axis < i.size(); ++axis) {
      if (shape[axis] == op[0].shape()[axis]) continue;
      const Dim position = max(i[axis] - before[axis], before[axis] - i[axis] - edge);
      i[axis] = min(position, 2 * op[0].shape()[axis] - 2 + edge - position);
    }
    return op[0].stored(i);
  });
}

/// One item of what Python writes between brackets.
struct Subscript {
  Subscript(const Call& op, int64_t item) : op(op), item(item) {}

  bool is_set(const char* mask) const { return (op.integer(mask) >> item & 1) != 0; }
  Expr given(size_t input) const { return at(op.values(input), item); }

  Tensor apply(const Tensor& x, int64_t axis) const {
    const Dim& extent = x.dim(axis);
    const int64_t step = std::clamp<int64_t>(at(op.known_integers(3), item), -INT32_MAX, INT32_MAX);
    if (step == 0) throw Error("a stride must not be 0");
    const int64_t back = step < 0 ? 1 : 0;
    const auto wrapped = [&](const Expr& index) {
      return resolve(select(index < 0, index + Expr(extent), index));
    };
    const auto position = [&](const Expr& index) {
      return clamp(wrapped(index), -back, Expr(extent - back));
    };
    if (is_set("shrink_axis_mask")) {
      if (is_set("begin_mask")) return element(x, axis, Expr(Dim(0)));
      return element(x, axis, wrapped(given(1)));
    }
    const Expr start = is_set("begin_mask") ? Expr((extent - 1) * back) : position(given(1));
    const Expr end = is_set("end_mask") ? Expr(back != 0 ? -1 : extent)
                                        : position(op.flag("offset") ? start + given(2) : given(2));
    const Expr span = max(back != 0 ? start - end : end - start, 0);
    const Dim length =
        listed_dim(op, (span + (std::abs(step) - 1)) / std::abs(step), 0, axis, extent);
    Dim first = to_dim(start);
    if (first.reads_data() || to_dim(end).reads_data()) {
      // The length may be the declared one, and a run that gives another must stay in bounds.
      const Dim reach = (length - 1) * std::abs(step);
      require(extent - 1 - reach, "a slice must end within its dim", reach, extent);
      first = clamp(first, reach * back, extent - 1 - reach * (1 - back));
    }
    return slice(x, axis, first, length, step);
  }

  static Tensor element(const Tensor& x, int64_t axis, const Expr& index) {
    const Dim place = to_dim(index);
    if (place.reads_data()) return gather(x, fill(DType::int64, {}, index), axis);
    require(min(place, x.dim(axis) - 1 - place), "an index must be within its dim", place,
            x.dim(axis));
    return pick(x, axis, place);
  }

  const Call& op;
  int64_t item;
};

Tensor strided_slice(const Call& op) {
  const int64_t count = fixed_dim(op[1].size());
  if (count > max_rank || op[2].size() != count || op[3].size() != count)
    throw Error("begin, end and strides must have one length, of at most {}", max_rank);
  Tensor x = op[0];
  int64_t axis = 0;
  for (int64_t item = 0; item < count; ++item) {
    const Subscript subscript(op, item);
    if (subscript.is_set("ellipsis_mask")) {
      int64_t resumed = x.rank();
      for (int64_t later = item + 1; later < count; ++later)
        resumed -= Subscript(op, later).is_set("new_axis_mask") ? 0 : 1;
      axis = std::max(axis, resumed);
    } else if (subscript.is_set("new_axis_mask")) {
      x = stack({x}, axis++);
    } else {
      x = subscript.apply(x, normalise_axis(axis, x.rank()));
      axis += subscript.is_set("shrink_axis_mask") ? 0 : 1;
    }
  }
  return x;
}

Tensors split_evenly(const Call& op) {
  const int64_t axis = axis_input(op, 0, op[1].rank());
  return split(op[1], axis,
               Shape(op.output_count(), op[1].dim(axis) / static_cast<int64_t>(op.output_count())));
}

Tensors split_by_sizes(const Call& op) {
  const int64_t axis = axis_input(op, 2, op[0].rank());
  Shape lengths;
  for (const Expr& size : op.values(1))
    lengths.push_back(listed_dim(op, size, lengths.size(), axis));
  const Dim listed = std::accumulate(lengths.begin(), lengths.end(), Dim());
  if (const auto rest = std::ranges::find(lengths, Dim(-1)); rest != lengths.end())
    *rest = op[0].dim(axis) - listed - 1;
  return split(op[0], axis, lengths);
}

/// The inputs, each in the output's scale. The arithmetic is LiteRT's for uint8.
Tensors in_output_scale(const Call& op) {
  Tensors parts = op.inputs();
  const TensorSpec* output = op.output_spec(0);
  if (is_float(op[0].dtype()) || output == nullptr || output->quantization.scales.empty())
    return parts;
  for (size_t i = 0; i < parts.size(); ++i) {
    const Quantization& given = op.input_spec(i)->quantization;
    if (given.scales.empty() || given == output->quantization) continue;
    const Affine from = Affine::of_input(op, i);
    const Affine to = Affine::of_output(op);
    const float ratio = static_cast<float>(from.scale) * (1 / static_cast<float>(to.scale));
    const float offset = static_cast<float>(-from.zero) * ratio;
    parts[i] = map(parts[i], [&](const Expr& x) {
      // The product is exact in float64, so that no target can round it together with the sum.
      const Expr product = cast(DType::float32, cast(DType::float64, x) * ratio);
      return round_away(product + offset) + to.zero;
    });
  }
  return parts;
}

Tensor tflite_gather(const Call& op) {
  // Ascend's GatherV2 has the same batch_dims, but gives zeros for an index past the end.
  if (op.flag("batch_dims"))
    return OpTable::builtin().find(Dialect::ascend, "GatherV2")->lower(op)[0];
  return gather(op[0], op[1], op.axis("axis"));
}

Tensor reverse_axes(const Call& op) {
  Tensor x = op[0];
  for (const int64_t axis : normalise_axes(op.known_integers(1), x.rank())) x = reverse(x, axis);
  return x;
}

Shape declared_shape(const Call& op) {
  if (op.output_spec(0) == nullptr) throw Error("output 0 is missing");
  Exprs listed;
  for (const DimSpec& dim : op.output_spec(0)->shape.value())
    listed.emplace_back(Dim(dim.is_fixed() ? dim.low : -1));
  return listed_shape(op, listed, op[0].size());
}

/// Old files give the shape as an option, where [0] stands for a scalar's, or only declare it.
Tensor tflite_reshape(const Call& op) {
  const bool has_operand = op.has(1) && op[1].rank() == 1;
  const Exprs listed =
      has_operand ? op.values(1) : op.listed_values("new_shape", op.inputs().size());
  const bool is_declared =
      !has_operand && (listed.empty() || (listed.size() == 1 && listed[0].is_value(0)));
  return reshape(op[0], is_declared ? declared_shape(op) : listed_shape(op, listed, op[0].size()));
}

Tensor expand_dims(const Call& op) {
  const Shape& shape = op[0].shape();
  const int64_t axis = axis_input(op, 1, op[0].rank() + 1);
  return reshape(op[0], join(part(shape, 0, axis), 1, part(shape, axis)));
}

/// The shape to which two listed shapes broadcast.
Tensor broadcast_lists(const Call& op) {
  const Shape shape = broadcast_shapes(listed_dims(op, 0), listed_dims(op, 1));
  return compute(op[0].dtype(), {std::ssize(shape)},
                 [&](const Index& i) { return item_at(shape, i[0]); });
}

/// These take little but a shape from their inputs.
void add_shape_ops(OpTable& table) {
  table.tflite("RESHAPE", "input:any shape:index?; new_shape", tflite_reshape);
  table.tflite("SQUEEZE", "input:any; axes", table.find(Dialect::onnx, "Squeeze")->lower);
  // The reader has filled in the zeros of sparse weights.
  table.tflite("DENSIFY", "input:any", [](const Call& op) { return op[0]; });
  table.tflite("EXPAND_DIMS", "input:any axis:index", expand_dims);
  table.tflite("BROADCAST_TO", "input:any shape:index?", [](const Call& op) {
    return broadcast_to(op[0], op.has(1) ? listed_shape(op, op.values(1)) : declared_shape(op));
  });
  table.tflite("FILL", "dims:index value:any", [](const Call& op) {
    return fill(op[1].dtype(), op.output_shape(op.values(0)), op.scalar(1));
  });
  table.tflite("RANGE", "start:T limit:T delta:T T=float32|index",
               table.find(Dialect::onnx, "Range")->lower);
  table.tflite("RANK", "input:any",
               [](const Call& op) { return fill(DType::int32, {}, op[0].rank()); });
  table.tflite("BROADCAST_ARGS", "a:T b:T T=index", broadcast_lists);
  table.tflite("ZEROS_LIKE", "input:any",
               [](const Call& op) { return fill(op[0].dtype(), op[0].shape(), 0); });
  table.tflite("SHAPE", "input:any; out_type", [](const Call& op) {
    return compute(output_dtype(op), {op[0].rank()},
                   [&](const Index& i) { return item_at(op[0].shape(), i[0]); });
  });
}

}  // namespace

void add_tflite_movement_ops(OpTable& table) {
  add_shape_ops(table);
  add_tflite_indexing_ops(table);
  table.tflite("TRANSPOSE", "input:any perm:int32",
               table.find(Dialect::ascend, "Transpose")->lower);
  table.tflite("SLICE", "input:any begin:index size:index",
               table.find(Dialect::ascend, "Slice")->lower);
  table.tflite("STRIDED_SLICE",
               "input:any begin:index end:index strides:index; begin_mask ellipsis_mask end_mask "
               "new_axis_mask offset shrink_axis_mask",
               strided_slice);
  table.tflite("PAD", "input:any paddings:index", tflite_pad);
  table.tflite("PADV2", "input:T paddings:index value:T", tflite_pad);
  table.tflite("CONCATENATION", "inputs:T*; activation=0 axis",
               [](const Call& op) { return concat(in_output_scale(op), op.axis("axis")); });
  table.tflite("PACK", "inputs:T*; axis values_count", [](const Call& op) {
    return stack(in_output_scale(op), normalise_axis(op.integer("axis"), op[0].rank() + 1));
  });
  table.tflite("UNPACK", "input:any; axis num", [](const Call& op) {
    Tensors layers = split(op[0], op.axis("axis"), Shape(op.output_count(), 1));
    for (Tensor& layer : layers) layer = drop_axes(layer, {op.axis("axis")});
    return layers;
  });
  table.tflite("SPLIT", "axis:int32 input:any; num_splits", split_evenly);
  table.tflite("SPLIT_V", "input:any sizes:index axis:int32; num_splits", split_by_sizes);
  table.tflite("MIRROR_PAD", "input:any paddings:index; symmetric", mirror_pad);
  table.tflite("REVERSE_V2", "input:any axes:int32", reverse_axes);
  table.tflite("TILE", "input:any multiples:index", table.find(Dialect::onnx, "Tile")->lower);
  table.tflite("GATHER", "input:any indices:index; axis batch_dims", tflite_gather);
  table.tflite("GATHER_ND", "input:any indices:index",
               table.find(Dialect::onnx, "GatherND")->lower);
}

}  // namespace kpack
