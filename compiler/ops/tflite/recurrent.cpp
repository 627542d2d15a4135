// TFLite's ops with state. After its own output, each gives the new value of its variables.
#include <algorithm>
#include <cmath>

#include "compiler/ops/tflite/fixed_functions.h"
#include "compiler/ops/tflite/tflite.h"

namespace kpack {
namespace {

Expr saturated(DType dtype, const Expr& x) {
  return clamp(x, cast(word, identity_of(Op::maximum, dtype)),
               cast(word, identity_of(Op::minimum, dtype)));
}

/// The gates are in the order input, forget, cell, output. A quantised one is an int16 in steps of
/// 2^-12 before its activation, and of 2^-15 after.
class Lstm {
 public:
  explicit Lstm(const Call& op)
      : op_(op),
        units_(op.ranked(input_weights + 1, 2).dim(0)),
        gate_type_(is_quantised(op) ? DType::int16 : DType::float32) {
    for (const auto& [input, variant] :
         {std::pair(10UL, "peepholes"), {16, "a projection"}, {21, "layer normalisation"}}) {
      if (op.has(input)) throw Error("an LSTM with {} is not supported", variant);
    }
    if (!op.has(input_weights)) throw Error("an LSTM with no input gate is not supported");
    if (op.integer("activation") != fused_tanh) throw Error("the activation must be tanh");
    if (op[hidden_state].dtype() != op[0].dtype() || op[cell_state].dtype() != gate_type_)
      throw Error("the states must be {} and {}", name_of(op[0].dtype()), name_of(gate_type_));
  }

  Tensors run() const {
    const Integers order = op_.flag("time_major") ? Integers{0, 1, 2} : Integers{1, 0, 2};
    const Tensor x = transpose(op_.ranked(0, 3), order);
    const Shape state = {x.dim(1), units_};
    const Tensors results =
        iterate(x.dim(0), {reshape(op_[hidden_state], state), reshape(op_[cell_state], state)},
                [&](const Dim& t, const Tensors& before) {
                  const Tensors after = step(pick(x, 0, t), before[0], before[1]);
                  return Trip{after, {after[0]}};
                });
    return {transpose(results[2], order), reshape(results[0], op_[hidden_state].shape()),
            reshape(results[1], op_[cell_state].shape())};
  }

 private:
  static constexpr size_t input_weights = 1;
  static constexpr size_t recurrent_weights = 5;
  static constexpr size_t biases = 12;
  static constexpr size_t hidden_state = 18;
  static constexpr size_t cell_state = 19;

  Tensors step(const Tensor& x, const Tensor& hidden, const Tensor& cell) const {
    const auto gate = [&](size_t which) {
      const Tensor fresh = project(x, 0, input_weights + which, op_.optional(biases + which));
      const Tensor recalled = project(hidden, hidden_state, recurrent_weights + which, {});
      return map(gate_type_, {fresh, recalled},
                 [&](const Exprs& v) { return activation(v[0], v[1], which == 2); });
    };
    const Tensor new_cell = map(gate_type_, {gate(0), gate(1), gate(2), cell},
                                [&](const Exprs& v) { return next_cell(v[0], v[1], v[2], v[3]); });
    return {map(x.dtype(), {gate(3), new_cell},
                [&](const Exprs& v) { return next_hidden(v[0], v[1]); }),
            new_cell};
  }

  /// `x` has the scale of the input `source`.
  Tensor project(const Tensor& x, size_t source, size_t weights, const Tensor& bias) const {
    conform(op_[weights], {units_, x.dim(1)}, fmt::format("input {}", weights));
    return apply_layer(
        "FULLY_CONNECTED",
        {{x, op_.input_spec(source)->quantization}, Operand::of_input(op_, weights), {bias, {}}},
        gate_type_, {{0x1p-12}, {0}},
        {{"asymmetric_quantize_inputs", op_.integer("asymmetric_quantize_inputs")}});
  }

  Expr activation(const Expr& a, const Expr& b, bool is_tanh) const {
    if (!is_quantised(op_)) return is_tanh ? tanh(a + b) : sigmoid(a + b);
    const Expr sum = saturated(gate_type_, cast(word, a) + cast(word, b));
    return is_tanh ? tanh_of_int16(sum, 0x1p-12) : logistic_of_int16(sum, 0x1p-12);
  }

  static Expr product(const Expr& a, const Expr& b, double scale) {
    return rescale(cast(word, a) * cast(word, b), scale);
  }

  Expr next_cell(const Expr& input, const Expr& forget, const Expr& update,
                 const Expr& cell) const {
    const double limit = op_.real("cell_clip");
    if (!is_quantised(op_)) {
      const Expr sum = forget * cell + input * update;
      return limit > 0 ? clamp(sum, -limit, limit) : sum;
    }
    const double scale = Affine::of_input(op_, cell_state).scale;
    const Expr sum = saturated(gate_type_, product(forget, cell, 0x1p-15)) +
                     saturated(gate_type_, product(input, update, 0x1p-30 / scale));
    const double steps = std::floor(std::min<double>(limit / scale, INT16_MAX));
    return limit > 0 ? clamp(sum, -steps, steps) : saturated(gate_type_, sum);
  }

  /// For its tanh, the cell's scale is taken to be the nearest power of two.
  Expr next_hidden(const Expr& output, const Expr& cell) const {
    if (!is_quantised(op_)) return output * tanh(cell);
    const double scale = std::exp2(std::round(std::log2(Affine::of_input(op_, cell_state).scale)));
    const Affine hidden = Affine::of_input(op_, hidden_state);
    return saturated(op_[0].dtype(), product(output, tanh_of_int16(cast(word, cell), scale),
                                             0x1p-30 / hidden.scale) +
                                         hidden.zero);
  }

  const Call& op_;
  Dim units_;
  DType gate_type_;
};

/// Each filter keeps its last few responses to the input, and weighs them by age. A unit is the
/// sum of `rank` filters.
Tensors svdf(const Call& op) {
  enum Input : uint8_t { input, feature_weights, time_weights, bias, state };
  const Dim batch = op.ranked(input, 2).dim(0);
  const Dim filters = op.ranked(feature_weights, 2).dim(0);
  const Dim memory = op.ranked(time_weights, 2).dim(1);
  const int64_t rank = op.integer("rank");
  if (rank < 1 || filters % rank != 0) throw Error("the rank must divide the number of filters");
  if (op[feature_weights].dtype() != op[input].dtype() ||
      is_float(op[state].dtype()) == is_quantised(op))
    throw Error("the input, the weights and the state must all be quantised, or none");
  const auto values = [&](size_t i) { return is_quantised(op) ? centred(op, i) : op[i]; };
  const auto scale = [&](size_t i) { return Affine::of_input(op, i).scale; };

  const Tensor responses = matmul(values(input), swap_last_axes(values(feature_weights)));
  const Tensor newest = compute(op[state].dtype(), {batch, filters, 1}, [&](const Index& i) {
    if (!is_quantised(op)) return responses(i[0], i[1]);
    const Expr steps =
        rescale(responses(i[0], i[1]), scale(input) * scale(feature_weights) / scale(state));
    return saturated(op[state].dtype(), steps + Affine::of_input(op, state).zero);
  });
  const Tensor history =
      concat({slice(reshape(op[state], {batch, filters, memory}), 2, 1, memory - 1), newest}, 2);

  const Tensor ages = conform(values(time_weights), {filters, memory}, "the time weights");
  const Tensor offsets = op.has(bias) ? conform(op[bias], {filters / rank}, "the bias")
                                      : fill(word, {filters / rank}, 0);
  const Tensor result = compute(op[input].dtype(), {batch, filters / rank}, [&](const Index& i) {
    const Expr sum =
        cast(ages.dtype(), offsets(i[1])) + sum_over({rank, memory}, [&](const Index& k) {
          const Expr past = history(i[0], i[1] * rank + k[0], k[1]);
          return (is_quantised(op) ? Affine::of_input(op, state).centred(past) : past) *
                 ages(i[1] * rank + k[0], k[1]);
        });
    if (!is_quantised(op)) return activated(op, sum);
    // As in TFLite Micro, only the output's range applies an activation.
    const double output_scale = Affine::of_output(op).scale;
    return activated(op, rescale(sum, scale(state) * scale(time_weights) / output_scale),
                     no_activation);
  });
  return {result, reshape(history, op[state].shape())};
}

/// W and R weigh the input and the hidden state, P is for peepholes and N for normalisation.
constexpr const char* lstm_signature =
    "input:float32|int8|int16 Wi:T? Wf:T Wc:T Wo:T Ri:T? Rf:T Rc:T Ro:T Pi:any? Pf:any? Po:any? "
    "Bi:any? Bf:any Bc:any Bo:any projection:any? projection_bias:any? hidden:any cell:any N:any?* "
    "T=float32|int8; activation asymmetric_quantize_inputs cell_clip diagonal_recurrent_tensors=0 "
    "proj_clip time_major";

}  // namespace

void add_tflite_recurrent_ops(OpTable& table) {
  table.tflite("UNIDIRECTIONAL_SEQUENCE_LSTM", lstm_signature,
               [](const Call& op) { return Lstm(op).run(); });
  table.tflite("SVDF",
               "input:float32|int8 feature_weights:float32|int8 time_weights:T bias:float32|int32? "
               "state:T T=float32|int8|int16; activation asymmetric_quantize_inputs rank",
               svdf);
  // The reader turns the ops on resources into plain data flow, and leaves this one as a record.
  table.tflite("ASSIGN_VARIABLE", "variable:T value:T", [](const Call&) { return Tensors(); });
}

}  // namespace kpack
