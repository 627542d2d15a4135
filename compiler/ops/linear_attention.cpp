// The layers of language models that carry a state of a fixed size in place of a growing cache.
#include "compiler/ops/attention.h"

namespace kpack {
namespace {

/// Each head has a matrix, the state, that maps keys to values. A token lets the state decay,
/// writes its own value under its key, and then looks its query up.
class LinearAttention {
 public:
  explicit LinearAttention(const Call& op)
      : op_(op),
        queries_(split_heads(widen(op.ranked(query, 3)), op.integer("q_num_heads"))),
        keys_(heads_of(key, op.integer("kv_num_heads"))),
        values_(heads_of(value, op.flag("v_num_heads") ? op.integer("v_num_heads")
                                                       : op.integer("kv_num_heads"))),
        state_shape_{queries_.dim(0), values_.dim(1), keys_.dim(3), values_.dim(3)},
        output_heads_(max(queries_.dim(1), values_.dim(1))) {
    require_equal(queries_.dim(3), keys_.dim(3),
                  "the head sizes of queries and keys must be equal");
    if (op.flag("v_num_heads")
            ? queries_.dim(1) != keys_.dim(1) || values_.dim(1) % keys_.dim(1) != 0
            : queries_.dim(1) % keys_.dim(1) != 0)
      throw Error(
          "either the query heads or the value heads must be a multiple of kv_num_heads, and the "
          "others equal to it");
    const std::string rule = op.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
    if (rule.starts_with("gated") != op.has(decay) || rule.ends_with("delta") != op.has(beta))
      throw Error(
          "decay goes with the gated rules and beta with the delta rules, but the rule is {}",
          rule);
    if (op.has(decay))
      decays_ = broadcast_to(heads_of(decay, values_.dim(1).constant()),
                             splice(values_.shape(), 3, keys_.dim(3)));
    if (op.has(beta))
      rates_ = broadcast_to(op.ranked(beta, 3), {values_.dim(0), values_.dim(2), values_.dim(1)});
  }

  Tensors run() const {
    const DType state_type = op_[op_.has(past_state) ? past_state : query].dtype();
    const Tensor initial = op_.has(past_state)
                               ? convert(real, conform(op_[past_state], state_shape_, "past_state"))
                               : fill(real, state_shape_, 0);
    const bool keeps_states = op_.output_count() > 2;
    const Tensors results =
        iterate(queries_.dim(2), {initial}, [&](const Dim& t, const Tensors& before) {
          const Tensor state = update(before[0], t);
          Trip trip{{state}, {look_up(state, t)}};
          if (keeps_states) trip.outputs.push_back(convert(state_type, state));
          return trip;
        });
    Tensors outputs = {join_heads(transpose(results[1], {1, 2, 0, 3})),
                       convert(state_type, results[0])};
    if (keeps_states) outputs.push_back(transpose(results[2], {1, 0, 2, 3, 4}));
    return outputs;
  }

 private:
  enum Input : uint8_t { query, key, value, past_state, decay, beta };
  static constexpr DType real = DType::float32;

  Tensor heads_of(Input input, int64_t heads) const {
    const Shape shape = {queries_.dim(0), queries_.dim(2), op_.ranked(input, 3).dim(2)};
    return split_heads(widen(conform(op_[input], shape, fmt::format("input {}", +input))), heads);
  }

  Tensor update(const Tensor& state, const Dim& t) const {
    const auto key_at = [&](const Index& i, const Dim& feature) {
      return keys_(i[0], i[1] / (values_.dim(1) / keys_.dim(1)), t, feature);
    };
    const Tensor decayed =
        !decays_ ? state
                 : zip(Op::multiply, state,
                       compute(real, splice(state_shape_, 3, 1),
                               [&](const Index& i) { return exp(decays_(i[0], i[1], t, i[2])); }));
    // The delta rules write only what the state does not yet give for this key.
    const Tensor written = compute(real, splice(state_shape_, 2, Shape{}), [&](const Index& i) {
      const Expr wanted = values_(i[0], i[1], t, i[2]);
      if (!rates_) return wanted;
      const Expr recalled = sum_over({keys_.dim(3)}, [&](const Index& k) {
        return decayed(i[0], i[1], k, i[2]) * key_at(i, k[0]);
      });
      return rates_(i[0], t, i[1]) * (wanted - recalled);
    });
    return compute(real, state_shape_, [&](const Index& i) {
      return decayed(i) + key_at(i, i[2]) * written(i[0], i[1], i[3]);
    });
  }

  Tensor look_up(const Tensor& state, const Dim& t) const {
    const Expr scale =
        op_.real("scale", 0) != 0 ? Expr(op_.real("scale")) : 1 / sqrt(to_real(real, keys_.dim(3)));
    return compute(
        op_[query].dtype(), {state.dim(0), output_heads_, state.dim(3)}, [&](const Index& i) {
          const auto head_of = [&](const Tensor& x) { return i[1] / (output_heads_ / x.dim(1)); };
          return scale * sum_over({keys_.dim(3)}, [&](const Index& k) {
                   return queries_(i[0], head_of(queries_), t, k) *
                          state(i[0], head_of(state), k, i[2]);
                 });
        });
  }

  const Call& op_;
  Tensor queries_;
  Tensor keys_;
  Tensor values_;
  Tensor decays_;
  Tensor rates_;
  Shape state_shape_;
  Dim output_heads_;
};

/// A depthwise convolution whose state is the samples that the next call will still need.
Results causal_convolution(const Call& op) {
  const Tensor& x = op.ranked(0, 3);
  const Tensor weights = conform(op[1], {x.dim(1), 1, op.ranked(1, 3).dim(2)}, "the weight");
  const int64_t dilation = op.integer("dilation", 1);
  require(min(dilation, weights.dim(2)) - 1, "the dilation and the kernel's size must be positive",
          dilation, weights.dim(2));
  const Shape history = splice(x.shape(), 2, (weights.dim(2) - 1) * dilation);
  const Tensor samples = concat(
      {op.has(3) ? conform(op[3], history, "past_state") : fill(x.dtype(), history, 0), x}, 2);
  const Tensor sums = compute(widened(x.dtype()), x.shape(), [&](const Index& i) {
    return sum_over({weights.dim(2)}, [&](const Index& k) {
      return samples(i[0], i[1], i[2] + k[0] * dilation) * weights(i[1], 0, k);
    });
  });
  Tensor y = add_channel_bias(sums, op.optional(2));
  if (op.choice("activation", {"none", "silu", "swish"}) != "none")
    y = map(y, Activation::named("Swish"));
  return {convert(x.dtype(), y), slice(samples, 2, x.dim(2), history[2])};
}

}  // namespace

void add_linear_attention_ops(OpTable& table) {
  table.onnx("LinearAttention",
             "query:T key:T value:T past_state:float? decay:T? beta:T? T=float16|bfloat16|float32; "
             "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads",
             [](const Call& op) { return LinearAttention(op).run(); });
  table.onnx("CausalConvWithState",
             "input:T weight:T bias:T? past_state:T? T=float; activation dilation",
             causal_convolution);
}

}  // namespace kpack
