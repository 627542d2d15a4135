// TFLite's ops that find, spell out or follow indices.
#include "compiler/ops/ort/standard.h"
#include "compiler/ops/tflite/tflite.h"

namespace kpack {
namespace {

/// Unlike ONNX's, a negative index matches no place.
Tensor one_hot(const Call& op) {
  const int64_t axis = normalise_axis(op.integer("axis"), op[0].rank() + 1);
  const Dim depth = op.output_dim(cast(DType::int64, op.scalar(1)), axis);
  const Shape& shape = op[0].shape();
  return compute(op[2].dtype(), join(part(shape, 0, axis), depth, part(shape, axis)),
                 [&](const Index& i) {
                   const Expr index = cast(DType::int64, op[0](splice(i, axis, Index{})));
                   return select(equal(index, Expr(at(i, axis))), op.scalar(2), op.scalar(3));
                 });
}

Results top_k(const Call& op) {
  const Tensor& x = op.ranked(0, 1, max_rank);
  const Dim k = op.output_dim(cast(DType::int64, op.scalar(1)), x.rank() - 1, x.dim(-1));
  const Tensors found = apply_standard(op, "TopK", {x, fill(DType::int64, {}, Expr(k))});
  const TensorSpec* indices = op.output_spec(1);
  return {found[0], convert(indices != nullptr ? indices->dtype : word, found[1])};
}

/// Updates are added to zeros.
Tensor scatter_nd(const Call& op) {
  const Tensor zeros = fill(op[1].dtype(), op.output_shape(op.values(2)), 0);
  return apply_standard(op, "ScatterND", {zeros, op[0], op[1]},
                        {{"reduction", std::vector<std::string>{"add"}}})[0];
}

/// A quantised table with a float result has one scale, or one for each row.
Tensor embedding_lookup(const Call& op) {
  const Tensor rows = gather(op.ranked(1, 2, max_rank), op.ranked(0, 1), 0);
  if (rows.dtype() == output_dtype(op)) return rows;
  const Quantization& given = op.input_spec(1)->quantization;
  const bool has_one_scale = given.scales.size() == 1;
  if (rows.dtype() != DType::int8 || output_dtype(op) != DType::float32 ||
      (!has_one_scale && (given.axis != 0 || op[1].dim(0) != std::ssize(given.scales)))) {
    throw Error(
        "the table must have the output's type, or be int8 with a scale for all or each row");
  }
  const Tensor listed = constant(Array::of(DType::float32, given.scales));
  const Tensor scales = has_one_scale ? listed : gather(listed, op[0], 0);
  return compute(DType::float32, rows.shape(), [&](const Index& i) {
    return cast(DType::float32, rows(i)) * scales(has_one_scale ? 0 : i[0]);
  });
}

Tensor reverse_sequences(const Call& op) {
  const int64_t batch = op.axis("batch_axis");
  const int64_t time = op.axis("time_axis");
  if (batch == time) throw Error("the batch and the sequence must be two axes");
  const Tensor& x = op[0];
  const Tensor lengths = conform(op[1], {x.dim(batch)}, "the lengths");
  return compute(x.dtype(), x.shape(), [&](const Index& i) {
    const Expr length = clamp(cast(DType::int64, lengths(at(i, batch))), 0, Expr(x.dim(time)));
    const Expr step(at(i, time));
    return x.stored(splice(i, time, to_dim(select(step < length, length - 1 - step, step))));
  });
}

}  // namespace

void add_tflite_indexing_ops(OpTable& table) {
  table.tflite("ONE_HOT", "indices:index depth:int32 on:T off:T; axis", one_hot);
  table.tflite("TOPK_V2", "input:number k:int16|int32", top_k);
  table.tflite("WHERE", "condition:any", [](const Call& op) {
    return swap_last_axes(apply_standard(op, "NonZero", {op[0]})[0]);
  });
  table.tflite("SCATTER_ND", "indices:int32 updates:any shape:int32", scatter_nd);
  table.tflite("EMBEDDING_LOOKUP", "indices:int32 table:any", embedding_lookup);
  table.tflite("REVERSE_SEQUENCE", "input:any lengths:index; batch_axis time_axis",
               reverse_sequences);
}

}  // namespace kpack
