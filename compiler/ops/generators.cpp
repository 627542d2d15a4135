// Ops that make a tensor from a few numbers.
#include "compiler/ops/library.h"

namespace kpack {
namespace {

Tensor constant_op(const Call& op) {
  if (op.has("value_int"))
    return constant(Array::of(DType::int64, op.integers("value_int")).reshaped({}));
  if (op.has("value_ints")) return constant(Array::of(DType::int64, op.integers("value_ints")));
  if (op.has("value_float"))
    return constant(Array::of(DType::float32, op.reals("value_float")).reshaped({}));
  if (op.has("value_floats")) return constant(Array::of(DType::float32, op.reals("value_floats")));
  return constant(op.array(op.has("sparse_value") ? "sparse_value" : "value"));
}

Tensor range(const Call& op) {
  const DType type = is_half(op[0].dtype())    ? working_type(op, "stash_type")
                     : is_float(op[0].dtype()) ? op[0].dtype()
                                               : DType::int64;
  const Expr start = cast(type, op.scalar(0));
  const Expr span = cast(type, op.scalar(1)) - start;
  const Expr step = cast(type, op.scalar(2));
  if (step.is_value(0)) throw Error("delta must not be 0");
  const Expr count = is_float(type)
                         ? cast(DType::int64, ceil(span / step))
                         : max(select(step < 0, -span, span) + abs(step) - 1, 0) / abs(step);
  return compute(op[0].dtype(), {op.output_dim(max(count, 0), 0)},
                 [&](const Index& i) { return start + to_real(type, i[0]) * step; });
}

Tensor one_hot(const Call& op) {
  const int64_t axis = normalise_axis(op.integer("axis", -1), op[0].rank() + 1);
  const Dim depth = op.output_dim(cast(DType::int64, op.scalar(1)), axis);
  const Tensor values = reshape(op[2], {2});
  const Shape& shape = op[0].shape();
  return compute(
      values.dtype(), join(part(shape, 0, axis), depth, part(shape, axis)), [&](const Index& i) {
        const Expr index = cast(DType::int64, op[0](splice(i, axis, Index{})));
        return select(equal(select(index < 0, index + Expr(depth), index), Expr(at(i, axis))),
                      values(1), values(0));
      });
}

}  // namespace

void add_generator_ops(OpTable& table) {
  table.onnx("Constant", "; sparse_value value value_float value_floats value_int value_ints",
             constant_op);
  table.onnx("ConstantOfShape", "input:int64; value", [](const Call& op) {
    const Array value =
        op.has("value") ? op.array("value").reshaped({}) : Array(DType::float32, {});
    return fill(value.dtype(), op.output_shape(op.values(0)), Expr(value.dtype(), value.at(0)));
  });
  table.onnx("Range", "start:T limit:T delta:T T=signed|float; stash_type", range);
  table.onnx("EyeLike", "input:any; dtype k", [](const Call& op) {
    return compute(op.dtype("dtype", op[0].dtype()), op.ranked(0, 2).shape(),
                   [&](const Index& i) { return equal(i[1] - i[0], Dim(op.integer("k", 0))); });
  });
  table.onnx("OneHot", "indices:number depth:number values:any; axis", one_hot);
}

}  // namespace kpack
