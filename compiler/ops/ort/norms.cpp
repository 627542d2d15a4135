// Layer normalisation of a sum: of a residual connection, or of a token's embeddings.
#include "compiler/ops/ort/standard.h"

namespace kpack {
namespace {

double epsilon_of(const Call& op) { return op.real("epsilon", 1e-12); }

/// The result, the mean and the inverse of the deviation, in float32 or wider.
Tensors layer_norm(const Call& op, const Tensor& x, const Tensor& gamma, const Tensor& beta) {
  return apply_standard(op, "LayerNormalization", {x, widen(gamma), beta ? widen(beta) : beta},
                        {{"epsilon", std::vector{epsilon_of(op)}}});
}

Tensor residual_sum(const Call& op, size_t bias) {
  return plus_bias(plus_bias(widen(op.ranked(0, 1, max_rank)), op[1]), op.optional(bias));
}

Results skip_layer_norm(const Call& op) {
  const Tensor sum = residual_sum(op, 4);
  const Tensors norm = layer_norm(op, sum, op[2], op.optional(3));
  return {convert(op[0].dtype(), norm[0]), norm[1], norm[2], convert(op[0].dtype(), sum)};
}

Results skip_rms_norm(const Call& op) {
  const Tensor sum = residual_sum(op, 3);
  const Tensors norm = rms_norm(sum, op[2], {sum.rank() - 1}, epsilon_of(op));
  return {norm[0], fill(DType::float32, norm[1].shape(), 0), norm[1], convert(op[0].dtype(), sum)};
}

enum EmbedInput : uint8_t { input_ids, segment_ids, words, positions, segments, gamma, beta, mask };

/// `real` gives the real values of rows from the input of that number. The outputs are the result,
/// each sequence's length, and the sum of the embeddings.
Results embed(const Call& op, const Tensor& position_ids,
              const std::function<Tensor(size_t, const Tensor&)>& real) {
  const Tensor& ids = op.ranked(input_ids, 2);
  const auto rows = [&](size_t table, const Tensor& indices) {
    return real(table, gather(op.ranked(table, 2), indices, 0));
  };
  const Tensor in_order =
      compute(DType::int64, {ids.dim(1)}, [](const Index& i) { return Expr(i[0]); });
  const Tensor word_rows = rows(words, ids);
  Tensor sum = plus_bias(widen(word_rows), rows(positions, position_ids ? position_ids : in_order));
  if (op.has(segment_ids)) sum = plus_bias(sum, rows(segments, op[segment_ids]));
  const Tensor result = layer_norm(op, sum, real(gamma, op[gamma]), real(beta, op[beta]))[0];
  const Tensor marks = op.has(mask) ? conform(op[mask], ids.shape(), "the mask")
                                    : fill(DType::int32, ids.shape(), 0);
  const Tensor lengths = reduce_axes(Op::add, marks, {1},
                                     [](const Expr& x) { return cast(DType::int32, equal(x, 1)); });
  return {convert(word_rows.dtype(), result), drop_axes(lengths, {1}),
          convert(word_rows.dtype(), sum)};
}

/// After the mask come the scales of the five tables, and then their zero points.
Results quantised_embed(const Call& op) {
  return embed(op, {}, [&](size_t input, const Tensor& x) {
    return apply_standard(op, "DequantizeLinear", {x, op[input + 6], op[input + 11]})[0];
  });
}

}  // namespace

void add_ort_norm_ops(OpTable& table) {
  table.custom("com.microsoft.SkipLayerNormalization",
               "input:T skip:T gamma:T beta:T? bias:T? T=float; epsilon", skip_layer_norm);
  table.custom("com.microsoft.SkipSimplifiedLayerNormalization",
               "input:T skip:T gamma:T bias:T? T=float; epsilon", skip_rms_norm);
  table.custom("com.microsoft.EmbedLayerNormalization",
               "input_ids:int32 segment_ids:int32? word_embedding:T position_embedding:T "
               "segment_embedding:T? gamma:T beta:T mask:int32? position_ids:int32? T=float; "
               "epsilon mask_index_type",
               [](const Call& op) {
                 return embed(op, op.optional(mask + 1), [](size_t, const Tensor& x) { return x; });
               });
  table.custom(
      "com.microsoft.QEmbedLayerNormalization",
      "input_ids:int32 segment_ids:int32? word_embedding:byte position_embedding:byte "
      "segment_embedding:byte? gamma:byte beta:byte mask:int32? word_scale:T position_scale:T "
      "segment_scale:T? gamma_scale:T beta_scale:T word_zero_point:byte position_zero_point:byte "
      "segment_zero_point:byte? gamma_zero_point:byte beta_zero_point:byte T=float32; epsilon",
      quantised_embed);
}

}  // namespace kpack
