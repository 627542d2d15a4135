// RNN, GRU and LSTM. One product projects the inputs of all steps; each step is then a product
// with the hidden state, and the gates.
#include "compiler/ops/recurrent.h"

namespace kpack {
namespace {

/// One direction's parameters, with gates numbered as ONNX stacks them.
class Cell {
 public:
  Cell(const Call& op, int64_t direction, Dim hidden, std::vector<Activation> activations,
       Projection projection)
      : op(op),
        direction(direction),
        hidden_(std::move(hidden)),
        activations_(std::move(activations)),
        projection_(std::move(projection)) {}

  /// [..., gate, unit]: x times the transposed weights of some gates, from input 1 (W) or 2 (R).
  /// With an axis of their own for the gates, all of a step can be cut by units.
  Tensor project(const Tensor& x, size_t input, int64_t first, int64_t count) const {
    const int64_t last = x.rank() - 1;
    const Shape shape = splice(x.shape(), last, Shape{count, hidden_});
    if (projection_) return reshape(projection_(x, input, direction), shape);
    const Tensor weights = gates(op[input], first, count);
    return compute(x.dtype(), shape, [&](const Index& i) {
      return sum_over({x.dim(last)}, [&](const Index& k) {
        return x(part(i, 0, last), k) * weights(part(i, last), k);
      });
    });
  }

  /// Gates past those of W are R's.
  Tensor bias(int64_t first, int64_t count) const {
    return op.has(3) ? gates(op[3], first, count) : fill(widened(op[0].dtype()), {}, 0);
  }

  /// [gate, unit, ...] from a parameter of [direction, gate * unit, ...].
  Tensor gates(const Tensor& parameter, int64_t first, int64_t count) const {
    const Tensor some = slice(pick(parameter, 0, direction), 0, hidden_ * first, hidden_ * count);
    return widen(reshape(some, splice(some.shape(), 0, Shape{count, hidden_})));
  }

  Tensor activate(size_t which, const Tensor& x, bool clips = true) const {
    return map(x, [&](const Expr& v) {
      return activations_[which](
          clips && op.has("clip") ? clamp(v, -op.real("clip"), op.real("clip")) : v);
    });
  }

  const Call& op;
  int64_t direction;

 private:
  Dim hidden_;
  std::vector<Activation> activations_;
  Projection projection_;
};

Tensor operator+(const Tensor& a, const Tensor& b) { return zip(Op::add, a, b); }
Tensor operator*(const Tensor& a, const Tensor& b) { return zip(Op::multiply, a, b); }
Tensor complement(const Tensor& x) {
  return map(x, [](const Expr& v) { return 1 - v; });
}

Tensor gate(const Tensor& sums, int64_t which) { return pick(sums, 1, which); }

/// `x` is the step's projected input with its bias; the state is the hidden one, then the cell's.
using Step = Tensors (*)(const Cell& cell, const Tensor& x, const Tensors& state);

Tensors rnn_step(const Cell& cell, const Tensor& x, const Tensors& state) {
  return {cell.activate(0, gate(cell.project(state[0], 2, 0, 1) + cell.bias(1, 1) + x, 0))};
}

Tensors gru_step(const Cell& cell, const Tensor& x, const Tensors& state) {
  const Tensor& h = state[0];
  const bool resets_after = cell.op.flag("linear_before_reset");
  const int64_t count = resets_after ? 3 : 2;
  const Tensor recurrent = cell.project(h, 2, 0, count) + cell.bias(3, count);
  const Tensor update = cell.activate(0, gate(x, 0) + gate(recurrent, 0));
  const Tensor reset = cell.activate(0, gate(x, 1) + gate(recurrent, 1));
  const Tensor memory = resets_after ? reset * gate(recurrent, 2)
                                     : gate(cell.project(reset * h, 2, 2, 1) + cell.bias(5, 1), 0);
  return {complement(update) * cell.activate(1, gate(x, 2) + memory) + update * h};
}

Tensors lstm_step(const Cell& cell, const Tensor& x, const Tensors& state) {
  const Tensor sums = cell.project(state[0], 2, 0, 4) + cell.bias(4, 4) + x;
  const auto opening = [&](int64_t which, const Tensor& memory) {
    const Tensor sum = gate(sums, which);
    return cell.activate(
        0, cell.op.has(7) ? sum + memory * pick(cell.gates(cell.op[7], which, 1), 0, 0) : sum);
  };
  const Tensor input = opening(0, state[1]);
  const Tensor forget = cell.op.flag("input_forget") ? complement(input) : opening(2, state[1]);
  const Tensor memory = forget * state[1] + input * cell.activate(1, gate(sums, 3));
  return {opening(1, memory) * cell.activate(2, memory, false), memory};
}

struct Layer {
  int64_t gate_count;
  size_t state_count;
  std::vector<std::string> activations;
  Step step;
  Projection projection = {};

  Results operator()(const Call& op) const {
    const std::string direction = op.choice("direction", {"forward", "reverse", "bidirectional"});
    const int64_t directions = direction == "bidirectional" ? 2 : 1;
    const auto time_major = [&](const Tensor& x) {
      return op.flag("layout") ? transpose(x, {1, 0, 2}) : x;
    };
    const Tensor x = widen(time_major(op.ranked(0, 3)));
    const auto weights = [&](size_t input) {
      return projection ? swap_last_axes(op.ranked(input, 3)) : op.ranked(input, 3);
    };
    const Dim hidden = weights(2).dim(2);
    conform(weights(1), {directions, hidden * gate_count, x.dim(2)}, "W");
    conform(weights(2), {directions, hidden * gate_count, hidden}, "R");
    if (op.has(3)) conform(op[3], {directions, hidden * gate_count * 2}, "B");
    if (op.has(7)) conform(op[7], {directions, hidden * 3}, "P");

    const std::vector<Activation> functions = functions_of(op, directions);
    std::vector<Tensors> outputs(state_count + 1);
    for (int64_t d = 0; d < directions; ++d) {
      Tensors state;
      for (size_t i = 5; i < 5 + state_count; ++i) {
        state.push_back(op.has(i)
                            ? widen(pick(conform(time_major(op[i]), {directions, x.dim(1), hidden},
                                                 "an initial state"),
                                         0, d))
                            : fill(x.dtype(), {x.dim(1), hidden}, 0));
      }
      const Cell cell(op, d, hidden,
                      {functions.begin() + d * std::ssize(activations), functions.end()},
                      projection);
      const Tensors results = run(cell, x, state, d == 1 || direction == "reverse");
      for (size_t i = 0; i < results.size(); ++i)
        outputs[(i + 1) % results.size()].push_back(convert(op[0].dtype(), results[i]));
    }
    Tensors results = {op.flag("layout") ? transpose(stack(outputs[0], 1), {2, 0, 1, 3})
                                         : stack(outputs[0], 1)};
    for (size_t i = 1; i < outputs.size(); ++i) results.push_back(time_major(stack(outputs[i], 0)));
    return results;
  }

  /// Those functions that have parameters take theirs from the two lists, in order.
  std::vector<Activation> functions_of(const Call& op, int64_t directions) const {
    std::vector<std::string> names = op.texts("activations", activations);
    if (names.size() < activations.size())
      throw Error("activations must list {} functions", activations.size());
    while (std::ssize(names) < directions * std::ssize(activations))
      names.push_back(names[names.size() - activations.size()]);
    const std::vector<double> alphas = op.reals("activation_alpha", std::vector<double>{});
    const std::vector<double> betas = op.reals("activation_beta", std::vector<double>{});
    std::vector<Activation> functions;
    for (size_t a = 0, b = 0; const std::string& name : names) {
      Activation& function = functions.emplace_back(Activation::named(name));
      if (function.parameter_count > 0 && a < alphas.size()) function.alpha = alphas[a++];
      if (function.parameter_count > 1 && b < betas.size()) function.beta = betas[b++];
    }
    return functions;
  }

  /// Gives the final state, then the hidden state of every step.
  Tensors run(const Cell& cell, const Tensor& x, const Tensors& initial, bool reverses) const {
    const Dim steps = x.dim(0);
    const Tensor projected = cell.project(x, 1, 0, gate_count) + cell.bias(0, gate_count);
    const Tensor lengths =
        cell.op.has(4) ? reshape(convert(DType::int64, cell.op[4]), {x.dim(1), 1}) : Tensor();
    Tensors results = iterate(steps, initial, [&](const Dim& i, const Tensors& state) {
      const Dim t = reverses ? steps - 1 - i : i;
      const Tensors next = step(cell, pick(projected, 0, t), state);
      // Past a sequence's end its state stands still and its output is zero.
      const auto if_running = [&](const Tensor& value, const Tensor& otherwise) {
        return !lengths ? value : map(x.dtype(), {lengths, value, otherwise}, [&](const Exprs& v) {
          return select(Expr(t) < v[0], v[1], v[2]);
        });
      };
      Trip trip{{}, {if_running(next[0], fill(x.dtype(), {}, 0))}};
      for (size_t k = 0; k < next.size(); ++k) trip.state.push_back(if_running(next[k], state[k]));
      return trip;
    });
    if (reverses) results.back() = reverse(results.back(), 0);
    return results;
  }
};

}  // namespace

Tensors lstm(const Call& op, const Projection& projection) {
  return Layer{4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step, projection}(op);
}

void add_recurrent_ops(OpTable& table) {
  const std::string inputs = "X:T W:T R:T B:T? sequence_lens:int32? initial_h:T?";
  const std::string shared =
      "; activation_alpha activation_beta activations clip direction hidden_size layout";
  table.onnx("RNN", inputs + " T=float" + shared, Layer{1, 1, {"Tanh"}, rnn_step});
  table.onnx("GRU", inputs + " T=float" + shared + " linear_before_reset",
             Layer{3, 1, {"Sigmoid", "Tanh"}, gru_step});
  table.onnx("LSTM", inputs + " initial_c:T? P:T? T=float" + shared + " input_forget",
             [](const Call& op) { return lstm(op, {}); });
}

}  // namespace kpack
