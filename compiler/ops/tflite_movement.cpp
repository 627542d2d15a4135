// TFLite's ops that move elements. Shapes are static, so a reshape follows its declared output.
#include <algorithm>

#include "compiler/ops/interpolation.h"
#include "compiler/ops/tflite.h"

namespace kpack {
namespace {

Shape declared_shape(const Call& op, size_t output = 0) {
  if (op.output_spec(output) == nullptr) throw Error("output {} is missing", output);
  Shape shape;
  for (const DimSpec& dim : op.output_spec(output)->shape.value()) shape.emplace_back(dim.low);
  return shape;
}

Integers per_axis(const Call& op, size_t input, int64_t each = 1) {
  Integers values = op.known_integers(input);
  if (std::ssize(values) != each * op[0].rank())
    throw Error("input {} must have {} values", input, each * op[0].rank());
  return values;
}

Tensor tflite_pad(const Call& op) {
  const Integers pads = per_axis(op, 1, 2);
  Index before;
  Shape shape = op[0].shape();
  for (size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] = shape[axis] + before.emplace_back(pads[2 * axis]) + pads[2 * axis + 1];
  const bool is_quantised = !op.input_spec(0)->quantization.scales.empty();
  return pad(op[0], before, shape, "constant",
             op.has(2) ? op.scalar(2) : Expr(is_quantised ? Affine::of_output(op).zero : 0));
}

Tensor strided_slice(const Call& op) {
  if (op.flag("ellipsis_mask") || op.flag("new_axis_mask") || op.flag("offset"))
    throw Error("ellipsis_mask, new_axis_mask and offset are not supported");
  Tensor x = op[0];
  Integers dropped;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const auto is_set = [&](const char* mask) { return (op.integer(mask) >> axis & 1) != 0; };
    const int64_t extent = x.dim(axis).constant();
    const int64_t step = at(per_axis(op, 3), axis);
    if (step == 0) throw Error("a stride must not be 0");
    const int64_t back = step < 0 ? 1 : 0;
    const auto position = [&](size_t input, bool is_open, int64_t open) {
      const int64_t given = at(per_axis(op, input), axis);
      return std::clamp(is_open ? open : given < 0 ? given + extent : given, -back, extent - back);
    };
    const int64_t start = position(1, is_set("begin_mask"), back * extent);
    const int64_t span =
        (position(2, is_set("end_mask"), back != 0 ? -1 : extent) - start) * (back != 0 ? -1 : 1);
    if (is_set("shrink_axis_mask")) dropped.push_back(axis);
    if (is_set("shrink_axis_mask") && (start < 0 || start >= extent))
      throw Error("an index is out of range");
    x = slice(
        x, axis, start,
        is_set("shrink_axis_mask") ? 1 : ceil_divide(std::max<int64_t>(span, 0), std::abs(step)),
        step);
  }
  return drop_axes(x, dropped);
}

Tensors split_as_declared(const Call& op, const Tensor& x, size_t axis_input) {
  const Integers given = op.known_integers(axis_input);
  if (given.size() != 1) throw Error("the axis must be one value");
  const int64_t axis = normalise_axis(given[0], x.rank());
  Shape lengths;
  for (size_t i = 0; i < op.output_count(); ++i)
    lengths.push_back(op.declared_bound(i, axis).value_or(0));
  return split(x, axis, lengths);
}

Tensor tflite_resize(const Call& op, bool is_linear) {
  constexpr DType real = DType::float32;
  const Integers size = op.known_integers(1);
  if (size.size() != 2) throw Error("the size must have 2 values");
  Tensor x = op.ranked(0, 4);
  for (const int64_t axis : {2, 1}) {
    const Dim extent = x.dim(axis);
    const int64_t count = at(size, axis - 1);
    const int corner = op.flag("align_corners") && count > 1 ? 1 : 0;
    const double half = op.flag("half_pixel_centers") ? 0.5 : 0;
    const Tensor positions = compute(real, {count}, [&](const Index& i) {
      const Expr p =
          (to_real(real, i[0]) + half) * (to_real(real, extent - corner) / (count - corner));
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

}  // namespace

void add_tflite_movement_ops(OpTable& table) {
  for (const char* name : {"RESHAPE", "SQUEEZE", "EXPAND_DIMS"}) {
    table.tflite(name, "input:any shape:index?",
                 [](const Call& op) { return reshape(op[0], declared_shape(op)); });
  }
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
  table.tflite("RESIZE_NEAREST_NEIGHBOR", "input:any size:int32",
               [](const Call& op) { return tflite_resize(op, false); });
  table.tflite("RESIZE_BILINEAR", "input:float32 size:int32",
               [](const Call& op) { return tflite_resize(op, true); });
}

}  // namespace kpack
