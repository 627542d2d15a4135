// ONNX Runtime's attention ops, as they behave on a CPU when each output has a buffer of its own.
#include "compiler/ops/attention.h"

#include <algorithm>
#include <cmath>

#include "compiler/ops/ort/standard.h"

namespace kpack {
namespace {

void refuse_inputs_from(const Call& op, size_t first, const std::vector<std::string>& names) {
  for (size_t i = 0; i < names.size(); ++i) {
    if (op.has(first + i)) throw Error("the input {} is not supported", names[i]);
  }
}

Attention attention_of(const Call& op, const Tensors& heads) {
  Attention attention;
  attention.queries = heads[0];
  attention.keys = heads[1];
  attention.values = heads[2];
  if (op.real("scale", 0) != 0) attention.scale = op.real("scale");
  return attention;
}

Shape scores_shape(const Attention& attention) {
  return splice(attention.queries.shape(), 3, attention.keys.dim(2));
}

/// Whether a query sees a key. The mask has a mark for each key or for each query and key, or else
/// the end of each sequence's keys, which their starts may follow.
Expr is_unmasked(const Tensor& mask, const Shape& scores, const Index& i) {
  if (mask.rank() == 2) return broadcast_to(mask, {scores[0], scores[3]})(i[0], i[3]) > 0;
  if (mask.rank() == 3) return broadcast_to(mask, splice(scores, 1, Shape{}))(i[0], i[2], i[3]) > 0;
  if (mask.rank() != 1) throw Error("a mask of rank {} is not supported", mask.rank());
  const bool has_starts = mask.dim(0) == 2 * scores[0];
  const Tensor ends = conform(mask, {has_starts ? 2 * scores[0] : scores[0]}, "the mask");
  const Expr key = to_real(mask.dtype(), i[3]);
  return has_starts ? key < ends(i[0]) && key >= ends(i[0] + scores[0]) : key < ends(i[0]);
}

/// What Attention and MultiHeadAttention share. A masked key only has a large number added to its
/// score, so no row is ever empty.
Attention::Stages attend(const Call& op, Attention attention, const Dim& past, const Tensor& mask,
                         const Tensor& given_bias) {
  const Shape scores = scores_shape(attention);
  const Tensor bias = given_bias ? broadcast_to(given_bias, scores) : Tensor();
  const bool is_causal = op.flag("unidirectional");
  if (!mask && !bias && !is_causal) return attention.run();
  attention.bias = [&](const Index& i) {
    Expr sum = literal(widened(attention.queries.dtype()), 0);
    if (mask) sum = select(is_unmasked(mask, scores, i), sum, op.real("mask_filter_value", -10000));
    if (bias) sum = sum + bias(i);
    return is_causal ? select(i[3] <= i[2] + past, sum, -HUGE_VAL) : sum;
  };
  return attention.run();
}

/// `project` multiplies the input by some columns of the weights, which are input 1. Queries, keys
/// and values each get a product of their own, as they had before they were fused.
Results self_attention(const Call& op,
                       const std::function<Tensor(const Dim& first, const Dim& count)>& project,
                       const Tensor& mask, const Tensor& past, const Tensor& bias) {
  const Dim width = op.ranked(1, 2).dim(1);
  const Shape widths =
      op.has("qkv_hidden_sizes") ? join(op.integers("qkv_hidden_sizes")) : Shape(3, width / 3);
  if (widths.size() != 3 ||
      std::ranges::any_of(widths, [](const Dim& each) { return !proves(each - 1); }))
    throw Error("the queries, keys and values must each have a positive width");
  require_equal(widths[0] + widths[1] + widths[2], width,
                "the widths of the projections and of the weights must be equal");
  if (past && (past.rank() != 5 || past.dim(0) != 2))
    throw Error("past must have rank 5, and 2 as its first dim");
  const DType dtype = op[op.has(2) ? 2 : 0].dtype();
  Tensors heads;
  for (Dim first; const Dim& count : widths) {
    const Tensor offsets =
        op.has(2) ? slice(conform(op[2], {width}, "the bias"), 0, first, count) : Tensor();
    const Tensor fresh = split_heads(convert(dtype, plus_bias(project(first, count), offsets)),
                                     op.integer("num_heads"));
    heads.push_back(
        past && !heads.empty() ? concat({pick(past, 0, std::ssize(heads) - 1), fresh}, 2) : fresh);
    first = first + count;
  }
  const Tensor result =
      join_heads(attend(op, attention_of(op, heads), past ? past.dim(3) : 0, mask, bias).result);
  if (op.output_count() < 2 || widths[1] != widths[2]) return result;
  return {result, stack({heads[1], heads[2]}, 0)};
}

Results float_attention(const Call& op) {
  refuse_inputs_from(op, 6, {"past_sequence_length"});
  const auto project = [&](const Dim& first, const Dim& count) {
    return matmul(op.ranked(0, 3), slice(op[1], 1, first, count));
  };
  return self_attention(op, project, op.optional(3), op.optional(4), op.optional(5));
}

Results quantised_attention(const Call& op) {
  const auto project = [&](const Dim& first, const Dim& count) {
    const auto columns = [&](size_t input) {
      return !op.has(input) || op[input].size() == 1
                 ? op.optional(input)
                 : slice(conform(op[input], {op[1].dim(1)}, "a scale or zero point"), 0, first,
                         count);
    };
    return dequantized_product(op, {op.ranked(0, 3), op[3], op.optional(6)},
                               {slice(op[1], 1, first, count), columns(4), columns(7)});
  };
  return self_attention(op, project, op.optional(5), op.optional(8), {});
}

Results multi_head_attention(const Call& op) {
  enum Input : uint8_t { query, key, value, bias, mask, attention_bias, past_key, past_value };
  refuse_inputs_from(op, past_value + 1, {"past_sequence_length", "cache_indirection"});
  const Dim width = op.ranked(query, 3).dim(2);
  // Keys and values that come as heads were projected earlier, with their bias.
  const auto heads_of = [&](Input input) {
    const Tensor& x = op.ranked(input, 3, 4);
    if (x.rank() == 4) return x;
    if (!op.has(bias)) return split_heads(x, op.integer("num_heads"));
    const Dim end = width * input + x.dim(2);
    require(op.ranked(bias, 1).dim(0) - end, "the bias must be at least as long as the projections",
            op[bias].dim(0), end);
    return split_heads(plus_bias(x, slice(op[bias], 0, width * input, x.dim(2))),
                       op.integer("num_heads"));
  };
  const auto after = [&](Input past, const Tensor& x) {
    return op.has(past) ? concat({op.ranked(past, 4), x}, 2) : x;
  };
  const Tensors heads = {heads_of(query), after(past_key, heads_of(key)),
                         after(past_value, heads_of(value))};
  const auto stages =
      attend(op, attention_of(op, heads), op.has(past_key) ? op[past_key].dim(2) : 0,
             op.optional(mask), op.optional(attention_bias));
  return {join_heads(stages.result), heads[1], heads[2], convert(op[query].dtype(), stages.masked)};
}

/// Turns each token of `x` by the row of the two caches that `positions` gives it.
Tensor rotate_at(const Tensor& x, const Tensor& positions, const Tensors& caches, const Dim& pairs,
                 bool interleaved) {
  Tensors angles;
  for (const Tensor& cache : caches) {
    require(cache.dim(1) - pairs, "the width of a cache must be at least half the rotated size",
            cache.dim(1), pairs);
    angles.push_back(gather(slice(cache, 1, 0, pairs), positions, 0));
  }
  return rotate_pairs(x, angles[0], angles[1], interleaved);
}

Tensor rotary_embedding(const Call& op) {
  if (op.real("scale", 1) != 1)
    throw Error("the attribute \"scale\" is not supported, unless it is 1");
  const Dim pairs = op.flag("rotary_embedding_dim") ? op.integer("rotary_embedding_dim") / 2
                                                    : op.ranked(2, 2).dim(1);
  Tensor x = op.ranked(0, 3, 4);
  if (x.rank() == 3) {
    const Dim heads = op.flag("num_heads") ? op.integer("num_heads") : x.dim(2) / (2 * pairs);
    if (!heads.is_constant()) throw Error("the number of heads must be known at compile time");
    x = split_heads(x, heads.constant());
  }
  // A single position is that of the first token.
  const Tensor positions =
      op[1].rank() == 2 ? op[1] : compute(DType::int64, {1, x.dim(2)}, [&](const Index& i) {
        return op.scalar(1) + Expr(i[1]);
      });
  const Tensor y =
      rotate_at(x, positions, {op.ranked(2, 2), op.ranked(3, 2)}, pairs, op.flag("interleaved"));
  return op[0].rank() == 3 ? join_heads(y) : y;
}

/// Each sequence of the batch has its own length. Its new keys and values go into the cache right
/// after its earlier ones, and zeros fill the rest.
class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(const Call& op) : op_(op), tokens_(op.ranked(query, 3).dim(1)) {
    refuse_inputs_from(op, head_sink + 1,
                       {"k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens"});
    for (const char* name : {"k_quant_type", "v_quant_type"}) op.choice(name, {"NONE"});
    room_ = op.has(past_key) ? op.ranked(past_key, 4).dim(2) : 0;
    const Expr given_total = cast(DType::int64, op.scalar(total_sequence_length));
    if (evicts()) {
      if (window() < 1 || op.has(attention_bias))
        throw Error("sliding_window_cache needs a local_window_size, and takes no attention_bias");
      require(room_ - window(), "the cache must be at least as long as the window", room_,
              window());
      length_ = room_ + tokens_;
      is_prompt_ = equal(given_total, Expr(tokens_));
    } else {
      const Dim total = as_dim(given_total, 1, room_ + tokens_, "total_sequence_length");
      require(room_ + tokens_ - total,
              "total_sequence_length must be at most the past and new tokens", total,
              room_ + tokens_);
      length_ = max(total, room_);
      is_prompt_ = equal(total, tokens_);
    }
    const Tensor last = reshape(op[seqlens_k], {op[query].dim(0)});
    totals_ =
        map(DType::int64, {last}, [](const Exprs& v) { return cast(DType::int64, v[0]) + 1; });
    // A prompt starts at 0 although a short one is padded at its end.
    const auto earlier = [&](const Expr& total) {
      return select(is_prompt_, 0, total - Expr(tokens_));
    };
    dropped_ = map(totals_, [&](const Expr& total) { return evicted(earlier(total)); });
    ends_ = map(totals_, [&](const Expr& total) { return total - evicted(earlier(total)); });
    starts_ = map(totals_, [&](const Expr& total) {
      const Expr gone = evicted(earlier(total));
      const Expr start = earlier(total) - gone;
      const Expr fits = start >= 0 && start <= Expr(room_) && total - gone <= Expr(length_);
      return select(check(fits, Scope::label() + ": seqlens_k is out of range"), start, 0);
    });
  }

  Results run() const {
    const Tensors fresh = heads();
    Attention attention = attention_of(op_, {rotated(fresh[0]), cached(past_key, rotated(fresh[1])),
                                             cached(past_value, fresh[2])});
    attention.softcap = op_.real("softcap", 0);
    const Tensor bias =
        op_.has(attention_bias)
            ? broadcast_to(op_[attention_bias],
                           splice(scores_shape(attention), 3, op_.ranked(attention_bias, 4).dim(3)))
            : Tensor();
    attention.bias = [&](const Index& i) {
      const Expr behind = starts_(i[0]) + Expr(i[2] - i[3]);
      Expr sees = Expr(i[3]) < ends_(i[0]);
      if (op_.flag("causal", true)) sees = sees && behind >= 0;
      if (window() >= 0) sees = sees && behind < window();
      const Expr zero = literal(widened(op_[query].dtype()), 0);
      return select(sees, bias ? when(i[3] < bias.dim(3), bias(i), zero) : zero, -HUGE_VAL);
    };
    if (window() >= 0) attention.guarded_heads = 1;
    return {join_heads(with_sinks(attention.run())), kept(attention.keys), kept(attention.values)};
  }

 private:
  enum Input : uint8_t {
    query,
    key,
    value,
    past_key,
    past_value,
    seqlens_k,
    total_sequence_length,
    cos_cache,
    sin_cache,
    position_ids,
    attention_bias,
    head_sink
  };

  int64_t window() const { return op_.integer("local_window_size", -1); }
  bool evicts() const { return op_.flag("sliding_window_cache"); }

  /// How many of `count` tokens have left the cache. A full one drops all that the window of the
  /// next token does not reach.
  Expr evicted(const Expr& count) const {
    if (!evicts()) return Expr(Dim(0));
    const Expr at_once(room_ - window() + 1);
    return (max(count - Expr(room_), 0) + at_once - 1) / at_once * at_once;
  }

  /// What stays in the cache, of the rows that this step attended to.
  Tensor kept(const Tensor& rows) const {
    if (!evicts()) return rows;
    const Tensor shifts = zip(
        Op::subtract, map(totals_, [&](const Expr& total) { return evicted(total); }), dropped_);
    return compute(rows.dtype(), splice(rows.shape(), 2, room_), [&](const Index& i) {
      const Dim row = i[2] + to_dim(shifts(i[0]));
      return when(inside(row, length_), rows.stored(splice(i, 2, row)), 0);
    });
  }

  /// A sink is one more score in each row's softmax, whose value is zero. A smooth softmax has a
  /// sink of 0.
  Tensor with_sinks(const Attention::Stages& stages) const {
    if (!op_.has(head_sink) && op_.integer("smooth_softmax", 0) <= 0) return stages.result;
    const Dim& count = stages.masked.dim(1);
    const Tensor sinks = op_.has(head_sink) ? reshape(op_[head_sink], {count, 1, 1})
                                            : fill(stages.masked.dtype(), {}, 0);
    const Tensor peaks = reduce_axes(Op::maximum, stages.masked, {3});
    const Tensor sums = reduce_axes(Op::add, zip(Op::subtract, stages.masked, peaks), {3},
                                    [](const Expr& x) { return exp(x); });
    return map(stages.result.dtype(), {stages.result, sums, peaks, sinks}, [](const Exprs& v) {
      return select(equal(v[2], -HUGE_VAL), 0, v[0] * (v[1] / (v[1] + exp(v[3] - v[2]))));
    });
  }

  /// With no key, the query holds all three.
  Tensors heads() const {
    const int64_t many = op_.integer("num_heads");
    const int64_t few = op_.integer("kv_num_heads");
    if (many < 1 || few < 1) throw Error("the numbers of heads must be positive");
    if (!op_.has(key))
      return split(split_heads(op_[query], (Dim(many) + Dim(few) * 2).constant()), 1,
                   {many, few, few});
    const auto heads_of = [&](Input input) {
      return split_heads(
          conform(op_[input], splice(op_[query].shape(), 2, op_.ranked(input, 3).dim(2)),
                  "a key or value"),
          few);
    };
    return {split_heads(op_[query], many), heads_of(key), heads_of(value)};
  }

  Tensor rotated(const Tensor& x) const {
    if (!op_.flag("do_rotary")) return x;
    const Shape shape = {x.dim(0), tokens_};
    const Tensor given = op_.has(position_ids) ? broadcast_to(op_[position_ids], shape) : Tensor();
    const Tensor positions = compute(DType::int64, shape, [&](const Index& i) {
      return given ? select(is_prompt_, given(0, 0) + Expr(i[1]), given(i))
                   : dropped_(i[0]) + starts_(i[0]) + Expr(i[1]);
    });
    const Tensor& cosine = op_.ranked(cos_cache, 2);
    return rotate_at(x, positions, {cosine, op_.ranked(sin_cache, 2)}, cosine.dim(1),
                     op_.flag("rotary_interleaved"));
  }

  Tensor cached(Input input, const Tensor& fresh) const {
    const Tensor past =
        op_.has(past_key)
            ? conform(op_[input], splice(fresh.shape(), 2, op_[past_key].dim(2)), "a past")
            : Tensor();
    return compute(fresh.dtype(), splice(fresh.shape(), 2, length_), [&](const Index& i) {
      const Dim token = i[2] - to_dim(starts_(i[0]));
      const Expr earlier = past ? when(token < Dim(0) && i[2] < past.dim(2), past.stored(i), 0)
                                : literal(fresh.dtype(), 0);
      return when(inside(token, tokens_), fresh.stored(splice(i, 2, token)), earlier);
    });
  }

  const Call& op_;
  Dim tokens_;
  Dim room_;    ///< The rows of the past.
  Dim length_;  ///< The rows that this step attends to.
  Expr is_prompt_;
  Tensor totals_;   ///< Each sequence's tokens, the new ones included.
  Tensor dropped_;  ///< Those that had left the cache before this step.
  Tensor starts_;   ///< The rows where each sequence's new tokens begin and end.
  Tensor ends_;
};

}  // namespace

void add_ort_attention_ops(OpTable& table) {
  const std::string shared = "; mask_filter_value num_heads scale unidirectional";
  const std::string fused = shared + " do_rotary=0 past_present_share_buffer=0";
  table.custom("com.microsoft.Attention",
               "input:T weights:T bias:T? mask_index:int32? past:T? attention_bias:T? "
               "past_sequence_length:int32? T=float" +
                   fused + " qkv_hidden_sizes",
               float_attention);
  table.custom("com.microsoft.QAttention",
               "input:byte weight:byte bias:T input_scale:T weight_scale:T mask_index:int32? "
               "input_zero_point:byte? weight_zero_point:byte? past:T? T=float" +
                   fused + " qkv_hidden_sizes",
               quantised_attention);
  table.custom(
      "com.microsoft.MultiHeadAttention",
      "query:T key:T value:T bias:T? key_padding_mask:int32? attention_bias:T? past_key:T? "
      "past_value:T? past_sequence_length:int32? cache_indirection:int32? T=float" +
          shared,
      multi_head_attention);
  table.custom("com.microsoft.GroupQueryAttention",
               "query:T key:T? value:T? past_key:T? past_value:T? seqlens_k:int32 "
               "total_sequence_length:int32 cos_cache:T? sin_cache:T? position_ids:int64? "
               "attention_bias:T? head_sink:T? k_scale:any? v_scale:any? q_norm_weight:T? "
               "k_norm_weight:T? query_seqlens:int32? T=float; causal do_rotary "
               "k_quant_type kv_cache_bit_width=0 kv_num_heads local_window_size num_heads "
               "qk_norm_epsilon qk_output=0 rotary_interleaved scale "
               "sliding_window_cache smooth_softmax softcap v_quant_type",
               [](const Call& op) { return GroupQueryAttention(op).run(); });
  table.custom("com.microsoft.RotaryEmbedding",
               "input:T position_ids:int64 cos_cache:T sin_cache:T T=float; interleaved "
               "is_packed_batching=0 num_heads rotary_embedding_dim scale",
               rotary_embedding);
}

}  // namespace kpack
