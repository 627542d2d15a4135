#include <cmath>

#include "compiler/ops/library.h"

namespace kpack {
namespace {

/// [batch, sequence, heads * size] as [batch, heads, sequence, size].
Tensor split_heads(const Call& op, size_t input, const std::string& count) {
  const Tensor& x = op.ranked(input, 3, 4);
  if (x.rank() == 4) return x;
  return transpose(
      reshape(x, {x.dim(0), x.dim(1), op.integer(count), x.dim(2) / op.integer(count)}),
      {0, 2, 1, 3});
}

Tensor join_heads(const Tensor& x) {
  return reshape(transpose(x, {0, 2, 1, 3}), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

/// Gives each query head the key or value head of its group.
Tensor share_heads(const Tensor& x, const Dim& heads) {
  const Dim group = heads / x.dim(1);
  require_equal(group * x.dim(1), heads,
                "the query heads in whole groups and in all must be equal");
  return compute(x.dtype(), splice(x.shape(), 1, heads),
                 [&](const Index& i) { return x(splice(i, 1, i[1] / group)); });
}

Tensor masked(const Call& op, const Tensor& scores, const Dim& past) {
  const Shape& shape = scores.shape();
  // A mask may be shorter than the keys, and then shuts out the rest.
  const Tensor mask =
      op.has(3) ? broadcast_to(op[3], splice(shape, 3, op.ranked(3, 1, 4).dim(-1))) : Tensor();
  const Tensor lengths = op.has(6) ? conform(op[6], {shape[0]}, "nonpad_kv_seqlen") : Tensor();
  return compute(scores.dtype(), shape, [&](const Index& i) {
    const Expr open = literal(scores.dtype(), 0);
    Expr bias = open;
    if (mask)
      bias = when(i[3] < mask.dim(3),
                  mask.dtype() == DType::boolean ? select(mask(i), open, -HUGE_VAL)
                                                 : cast(open.dtype(), mask(i)),
                  -HUGE_VAL);
    if (op.flag("is_causal")) bias = select(i[3] <= i[2] + past, bias, -HUGE_VAL);
    if (lengths) bias = select(Expr(i[3]) < lengths(i[0]), bias, -HUGE_VAL);
    return scores(i) + bias;
  });
}

Results attention(const Call& op) {
  const Tensor q = split_heads(op, 0, "q_num_heads");
  Tensor k = split_heads(op, 1, "kv_num_heads");
  Tensor v = split_heads(op, 2, "kv_num_heads");
  if (op.has(4)) k = concat({op.ranked(4, 4), k}, 2);
  if (op.has(5)) v = concat({op.ranked(5, 4), v}, 2);

  // The stages that qk_matmul_output_mode chooses between.
  Tensors scores = {map(matmul(q, swap_last_axes(share_heads(k, q.dim(1)))), [&](const Expr& x) {
    return x * (op.has("scale") ? Expr(op.real("scale")) : 1 / sqrt(to_real(x.dtype(), q.dim(3))));
  })};
  scores.push_back(masked(op, scores.back(), op.has(4) ? op[4].dim(2) : 0));
  const double cap = op.real("softcap", 0);
  scores.push_back(
      map(scores.back(), [&](const Expr& x) { return cap > 0 ? tanh(x / cap) * cap : x; }));
  scores.push_back(softmax(scores.back(), {3}));

  const DType dtype = q.dtype();
  const Tensor y =
      convert(dtype, matmul(convert(widened(v.dtype()), scores.back()), share_heads(v, q.dim(1))));
  return {op[0].rank() == 3 ? join_heads(y) : y, k, v,
          convert(dtype, at(scores, normalise_axis(op.integer("qk_matmul_output_mode", 0), 4)))};
}

Tensor rotary_embedding(const Call& op) {
  const Tensor x = split_heads(op, 0, "num_heads");
  const Dim half =
      (op.integer("rotary_embedding_dim", 0) > 0 ? op.integer("rotary_embedding_dim") : x.dim(3)) /
      2;
  require(x.dim(3) - 2 * half, "rotary_embedding_dim must be at most the head size", 2 * half,
          x.dim(3));
  const auto angles = [&](size_t input) {
    const Tensor table =
        op.has(3) ? gather(op.ranked(input, 2), op.ranked(3, 2), 0) : op.ranked(input, 3);
    require(table.dim(2) - half, "the width of a cache must be at least half the rotated size",
            table.dim(2), half);
    return broadcast_to(slice(table, 2, 0, half), {x.dim(0), x.dim(2), half});
  };
  const Tensor cosine = angles(1);
  const Tensor sine = angles(2);
  const bool interleaved = op.flag("interleaved");
  // Each pair is a point in the plane, and is turned by its angle.
  const auto turned = [&](bool second) {
    return compute(x.dtype(), splice(x.shape(), 3, half), [&](const Index& i) {
      const Expr a = x(splice(i, 3, interleaved ? 2 * i[3] : i[3]));
      const Expr b = x(splice(i, 3, interleaved ? 2 * i[3] + 1 : i[3] + half));
      const Index angle = {i[0], i[2], i[3]};
      return second ? a * sine(angle) + b * cosine(angle) : a * cosine(angle) - b * sine(angle);
    });
  };
  const Tensor rotated = reshape(stack({turned(false), turned(true)}, interleaved ? 4 : 3),
                                 splice(x.shape(), 3, 2 * half));
  const Tensor y = concat({rotated, slice(x, 3, 2 * half, x.dim(3) - 2 * half)}, 3);
  return op[0].rank() == 3 ? join_heads(y) : y;
}

}  // namespace

void add_attention_ops(OpTable& table) {
  table.onnx("Attention",
             "Q:T K:T V:T attn_mask:any? past_key:T? past_value:T? nonpad_kv_seqlen:int64? T=float",
             attention);
  table.onnx("RotaryEmbedding", "X:T cos_cache:T sin_cache:T position_ids:int64? T=float",
             rotary_embedding);
}

}  // namespace kpack
