#include "compiler/ops/attention.h"

#include <cmath>

namespace kpack {
namespace {

Tensor heads_of(const Call& op, size_t input, const std::string& count) {
  const Tensor& x = op.ranked(input, 3, 4);
  return x.rank() == 4 ? x : split_heads(x, op.integer(count));
}

/// Gives each query head the key or value head of its group.
Tensor share_heads(const Tensor& x, const Dim& heads) {
  const Dim group = heads / x.dim(1);
  require_equal(group * x.dim(1), heads,
                "the query heads in whole groups and in all must be equal");
  return compute(x.dtype(), splice(x.shape(), 1, heads),
                 [&](const Index& i) { return x(splice(i, 1, i[1] / group)); });
}

/// How far a query sees to one side of its own position, if that is limited.
std::optional<int64_t> window_size(const Call& op, const std::string& name) {
  const int64_t size = op.integer(name, -1);
  if (size < -1) throw Error("{} must be -1 or more, but it is {}", name, size);
  return size >= 0 && size < INT32_MAX ? std::optional(size) : std::nullopt;
}

/// Joins the mask, the window, causality and the lengths of a padded cache into one bias.
void set_bias(const Call& op, Attention& attention) {
  enum Input : uint8_t { attn_mask = 3, past_key = 4, nonpad_kv_seqlen = 6 };
  const Shape rows = part(attention.queries.shape(), 0, 3);
  const DType type = widened(attention.queries.dtype());
  // A mask may be shorter than the keys, and then shuts out the rest.
  const Tensor mask =
      op.has(attn_mask)
          ? broadcast_to(op[attn_mask], join(rows, op.ranked(attn_mask, 1, 4).dim(-1)))
          : Tensor();
  const Tensor lengths = op.has(nonpad_kv_seqlen)
                             ? conform(op[nonpad_kv_seqlen], {rows[0]}, "nonpad_kv_seqlen")
                             : Tensor();
  const auto left = window_size(op, "left_window_size");
  const auto right = op.flag("is_causal") ? 0 : window_size(op, "right_window_size");
  if (mask || lengths || left) {
    const bool is_per_head = mask && op[attn_mask].rank() > 2 && op[attn_mask].dim(-3) != 1;
    attention.guarded_heads = is_per_head ? rows[1] : 1;
  } else if (!right) {
    return;
  }
  attention.bias = [=, &op](const Index& i) {
    // The queries are the newest of the keys, unless there is no cache.
    const Expr earlier = op.has(past_key) ? Expr(op[past_key].dim(2))
                         : lengths        ? lengths(i[0]) - Expr(rows[2])
                                          : Expr(Dim(0));
    const Dim position = i[2] + to_dim(earlier);
    Expr bias = literal(type, 0);
    if (mask) {
      bias = when(
          i[3] < mask.dim(3),
          mask.dtype() == DType::boolean ? select(mask(i), bias, -HUGE_VAL) : cast(type, mask(i)),
          -HUGE_VAL);
    }
    if (left) bias = select(i[3] >= position - *left, bias, -HUGE_VAL);
    if (right) bias = select(i[3] <= position + *right, bias, -HUGE_VAL);
    return lengths ? select(Expr(i[3]) < lengths(i[0]), bias, -HUGE_VAL) : bias;
  };
}

Results onnx_attention(const Call& op) {
  const auto with_past = [&](size_t input, size_t past) {
    const Tensor x = heads_of(op, input, "kv_num_heads");
    return op.has(past) ? concat({convert(x.dtype(), op.ranked(past, 4)), x}, 2) : x;
  };
  Attention attention;
  attention.queries = heads_of(op, 0, "q_num_heads");
  attention.keys = with_past(1, 4);
  attention.values = with_past(2, 5);
  if (op.has("scale")) attention.scale = op.real("scale");
  attention.softcap = op.real("softcap", 0);
  attention.softmax_type = working_type(op, "softmax_precision");
  set_bias(op, attention);

  const auto [scaled, capped, masked, weights, result] = attention.run();
  const Tensors stages = {scaled, capped, masked, weights};
  return {op[0].rank() == 3 ? join_heads(result) : result, attention.keys, attention.values,
          convert(result.dtype(),
                  at(stages, normalise_axis(op.integer("qk_matmul_output_mode", 0), 4)))};
}

Tensor rotary_embedding(const Call& op) {
  const Tensor x = heads_of(op, 0, "num_heads");
  const Dim half =
      (op.integer("rotary_embedding_dim", 0) > 0 ? op.integer("rotary_embedding_dim") : x.dim(3)) /
      2;
  const auto angles = [&](size_t input) {
    const Tensor table =
        op.has(3) ? gather(op.ranked(input, 2), op.ranked(3, 2), 0) : op.ranked(input, 3);
    require(table.dim(2) - half, "the width of a cache must be at least half the rotated size",
            table.dim(2), half);
    return slice(table, 2, 0, half);
  };
  const Tensor cosine = angles(1);
  const Tensor y = rotate_pairs(x, cosine, angles(2), op.flag("interleaved"));
  return op[0].rank() == 3 ? join_heads(y) : y;
}

}  // namespace

Tensor split_heads(const Tensor& x, int64_t heads) {
  if (heads < 1) throw Error("the number of heads must be positive, but it is {}", heads);
  return transpose(reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), {0, 2, 1, 3});
}

Tensor join_heads(const Tensor& x) {
  return reshape(transpose(x, {0, 2, 1, 3}), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

Attention::Stages Attention::run() const {
  const Dim& heads = queries.dim(1);
  const Tensor scaled =
      map(matmul(queries, swap_last_axes(share_heads(keys, heads))), [&](const Expr& x) {
        return x * (scale ? Expr(*scale) : 1 / sqrt(to_real(x.dtype(), queries.dim(3))));
      });
  const Tensor capped =
      softcap > 0 ? map(scaled, [&](const Expr& x) { return tanh(x / softcap) * softcap; })
                  : scaled;
  const Tensor masked = !bias ? capped
                              : compute(capped.dtype(), capped.shape(),
                                        [&](const Index& i) { return capped(i) + bias(i); });
  const Tensor weights =
      softmax(softmax_type == DType::float64 ? convert(softmax_type, masked) : masked, {3});
  const Tensor result =
      matmul(convert(widened(values.dtype()), weights), share_heads(values, heads));
  if (!guarded_heads) return {scaled, capped, masked, weights, convert(queries.dtype(), result)};

  // The softmax of a row that is all shut out is NaN, which reaches only that row of the result.
  const Tensor peaks = compute(
      capped.dtype(), {queries.dim(0), *guarded_heads, queries.dim(2), 1}, [&](const Index& i) {
        return reduce_over(Op::maximum, {keys.dim(2)},
                           [&](const Index& key) { return bias(splice(i, 3, key)); });
      });
  const auto guarded = [&](const Tensor& x) {
    return map(queries.dtype(), {peaks, x},
               [](const Exprs& v) { return select(equal(v[0], -HUGE_VAL), 0, v[1]); });
  };
  return {scaled, capped, masked, guarded(weights), guarded(result)};
}

Tensor rotate_pairs(const Tensor& x, const Tensor& cosine, const Tensor& sine, bool interleaved) {
  const Dim half = cosine.dim(2);
  require(x.dim(3) - 2 * half, "the rotated size must be at most the head size", 2 * half,
          x.dim(3));
  const Tensor cosines = broadcast_to(cosine, {x.dim(0), x.dim(2), half});
  const Tensor sines = broadcast_to(sine, cosines.shape());
  // The first or second member of the pair that `i` names.
  const auto turned = [&](const Index& i, bool second) {
    const Expr a = x(splice(i, 3, interleaved ? 2 * i[3] : i[3]));
    const Expr b = x(splice(i, 3, interleaved ? 2 * i[3] + 1 : i[3] + half));
    const Index angle = {i[0], i[2], i[3]};
    return second ? a * sines(angle) + b * cosines(angle) : a * cosines(angle) - b * sines(angle);
  };
  const Shape shape = splice(x.shape(), 3, 2 * half);
  const auto members = [&](bool second) {
    return compute(x.dtype(), splice(x.shape(), 3, half),
                   [&](const Index& i) { return turned(i, second); });
  };
  const Tensor rotated = interleaved ? reshape(stack({members(false), members(true)}, 4), shape)
                                     : compute(x.dtype(), shape, [&](const Index& i) {
                                         return when(i[3] < half, turned(i, false),
                                                     turned(splice(i, 3, i[3] - half), true));
                                       });
  return concat({rotated, slice(x, 3, 2 * half, x.dim(3) - 2 * half)}, 3);
}

void add_attention_ops(OpTable& table) {
  table.onnx("Attention",
             "Q:T K:T V:float attn_mask:any? past_key:T? past_value:float? nonpad_kv_seqlen:int64? "
             "T=float; is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode "
             "right_window_size scale softcap softmax_precision",
             onnx_attention);
  table.onnx("RotaryEmbedding",
             "X:T cos_cache:T sin_cache:T position_ids:int64? T=float; interleaved num_heads "
             "rotary_embedding_dim",
             rotary_embedding);
}

}  // namespace kpack
