// TFLite's ops that move elements. As in LiteRT, shapes follow from operands and options: those
// that a file declares may be placeholders.
#include <algorithm>
#include <numeric>

#include "compiler/ops/tflite/tflite.h"

namespace kpack {
namespace {

Integers per_axis(const Call& op, size_t input, int64_t each = 1) {
  Integers values = op.known_integers(input);
  if (std::ssize(values) != each * op[0].rank())
    throw Error("input {} must have {} values", input, each * op[0].rank());
  return values;
}

/// Where the input starts in the output, and the output's shape.
std::pair<Index, Shape> padding_of(const Call& op) {
  const Integers pads = per_axis(op, 1, 2);
  if (std::ranges::any_of(pads, [](int64_t pad) { return pad < 0; }))
    throw Error("a padding is negative");
  Index before;
  Shape shape = op[0].shape();
  for (size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] = shape[axis] + before.emplace_back(pads[2 * axis]) + pads[2 * axis + 1];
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
  int64_t given(size_t input) const { return at(op.known_integers(input), item); }

  Tensor apply(const Tensor& x, int64_t axis) const {
    const int64_t extent = fixed_dim(x.dim(axis));
    const int64_t step = std::clamp<int64_t>(given(3), -INT32_MAX, INT32_MAX);
    if (step == 0) throw Error("a stride must not be 0");
    const int64_t back = step < 0 ? 1 : 0;
    const auto wrapped = [&](int64_t index) { return index < 0 ? index + extent : index; };
    const auto position = [&](int64_t index) {
      return std::clamp(wrapped(index), -back, extent - back);
    };
    if (is_set("shrink_axis_mask")) {
      const int64_t index = is_set("begin_mask") ? 0 : wrapped(given(1));
      if (index < 0 || index >= extent) throw Error("an index is out of range");
      return pick(x, axis, index);
    }
    const int64_t start = is_set("begin_mask") ? back * (extent - 1) : position(given(1));
    const int64_t end = is_set("end_mask")  ? (back != 0 ? -1 : extent)
                        : op.flag("offset") ? position((Dim(start) + given(2)).constant())
                                            : position(given(2));
    const int64_t span = std::max<int64_t>(back != 0 ? start - end : end - start, 0);
    return slice(x, axis, start, ceil_divide(span, std::abs(step)), step);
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
  Shape shape;
  for (const DimSpec& dim : op.output_spec(0)->shape.value()) shape.emplace_back(dim.low);
  return shape;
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
