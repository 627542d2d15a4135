// TFLite's ops that move elements. Shapes are static, so a reshape follows its declared output.
#include <algorithm>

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
    const int64_t extent = x.dim(axis).constant();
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
  const int64_t count = op[1].size().constant();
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

Tensors split_as_declared(const Call& op, const Tensor& x, size_t input) {
  const int64_t axis = axis_input(op, input, x.rank());
  Shape lengths;
  for (size_t i = 0; i < op.output_count(); ++i)
    lengths.push_back(op.declared_bound(i, axis).value_or(0));
  return split(x, axis, lengths);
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

/// These take little but a shape from their inputs.
void add_shape_ops(OpTable& table) {
  for (const char* name : {"RESHAPE", "SQUEEZE", "EXPAND_DIMS"}) {
    table.tflite(name, "input:any shape:index?",
                 [](const Call& op) { return reshape(op[0], declared_shape(op)); });
  }
  table.tflite("BROADCAST_TO", "input:any shape:index?",
               [](const Call& op) { return broadcast_to(op[0], declared_shape(op)); });
  table.tflite("FILL", "dims:index value:any", [](const Call& op) {
    return fill(op[1].dtype(), op.output_shape(op.values(0)), op.scalar(1));
  });
  table.tflite("ZEROS_LIKE", "input:any",
               [](const Call& op) { return fill(op[0].dtype(), op[0].shape(), 0); });
  table.tflite("SHAPE", "input:any", [](const Call& op) {
    Integers dims;
    for (const Dim& dim : op[0].shape()) dims.push_back(dim.constant());
    return constant(Array::of(output_dtype(op), dims));
  });
}

}  // namespace

void add_tflite_movement_ops(OpTable& table) {
  add_shape_ops(table);
  table.tflite("TRANSPOSE", "input:any perm:int32",
               table.find(Dialect::ascend, "Transpose")->lower);
  table.tflite("SLICE", "input:any begin:index size:index",
               table.find(Dialect::ascend, "Slice")->lower);
  table.tflite("STRIDED_SLICE", "input:any begin:index end:index strides:index", strided_slice);
  table.tflite("PAD", "input:any paddings:index", tflite_pad);
  table.tflite("PADV2", "input:T paddings:index value:T", tflite_pad);
  table.tflite("CONCATENATION", "inputs:T*", [](const Call& op) {
    if (op.flag("activation")) throw Error("a fused activation is not supported");
    for (size_t i = 0; i < op.inputs().size(); ++i) {
      if (op.input_spec(i)->quantization != op.input_spec(0)->quantization)
        throw Error("the inputs must have one scale and zero point");
    }
    return concat(op.inputs(), op.axis("axis"));
  });
  table.tflite("PACK", "inputs:T*", [](const Call& op) {
    return stack(op.inputs(), normalise_axis(op.integer("axis"), op[0].rank() + 1));
  });
  table.tflite("UNPACK", "input:any", [](const Call& op) {
    Tensors layers = split(op[0], op.axis("axis"), Shape(op.output_count(), 1));
    for (Tensor& layer : layers) layer = drop_axes(layer, {op.axis("axis")});
    return layers;
  });
  table.tflite("SPLIT", "axis:int32 input:any",
               [](const Call& op) { return split_as_declared(op, op[1], 0); });
  table.tflite("SPLIT_V", "input:any sizes:index axis:int32",
               [](const Call& op) { return split_as_declared(op, op[0], 2); });
  table.tflite("MIRROR_PAD", "input:any paddings:index", mirror_pad);
  table.tflite("REVERSE_V2", "input:any axes:int32", reverse_axes);
  table.tflite("TILE", "input:any multiples:index", table.find(Dialect::onnx, "Tile")->lower);
  table.tflite("GATHER", "input:any indices:index", tflite_gather);
  table.tflite("GATHER_ND", "input:any indices:index",
               table.find(Dialect::onnx, "GatherND")->lower);
}

}  // namespace kpack
