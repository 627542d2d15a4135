// If, Loop and Scan. What the compiler can decide it unrolls; the rest becomes jumps in the plan.
#include <algorithm>

#include "compiler/ir/print.h"
#include "compiler/ir/rewrite.h"
#include "compiler/ops/library.h"

namespace kpack {
namespace {

/// A loop of more trips runs as a loop, unless the shapes of its state change.
constexpr int64_t always_unrolled_trips = 1;
constexpr int64_t max_unrolled_trips = 256;

Tensor result_of(const Tensor& call, size_t index, DType dtype, Shape shape) {
  return make_tensor(dtype, std::move(shape), Result{index}, {call});
}

Tensor scalar(const Expr& value) { return fill(DType::int64, {}, value); }

bool is_younger(const Dim& dim, const Var& than) {
  return !dim.vars().empty() && dim.vars().atoms().back()->id > than->id;
}

Dim capacity_or_fail(const Dim& dim) {
  const auto capacity = capacity_of(dim);
  if (!capacity) throw Error("nothing bounds the size of an output");
  return *capacity;
}

Tensors onnx_if(const Call& op) {
  return choose(op, [&](bool side) {
    return op.surroundings().lower(op.graph(side ? "then_branch" : "else_branch"), {});
  });
}

/// Empty if whether to go on is known only at run time.
std::optional<Tensors> unroll(int64_t trips, Tensors state, const LoopBody& body) {
  std::vector<Tensors> outputs;
  for (int64_t i = 0; i < trips; ++i) {
    Trip trip = body(i, state);
    state = std::move(trip.state);
    outputs.resize(trip.outputs.size());
    for (size_t k = 0; k < outputs.size(); ++k) outputs[k].push_back(trip.outputs[k]);
    if (trip.proceed.is_value(0)) break;
    if (!trip.proceed.is_value(1) && i + 1 < trips) return std::nullopt;
  }
  for (const Tensors& slices : outputs) state.push_back(stack(slices, 0));
  return state;
}

class LoopBuilder {
 public:
  LoopBuilder(const Dim& trips, const std::optional<Dim>& room) : room_(room) {
    // One trip too many is enough to tell that the outputs do not fit.
    loop_.trips = room ? min(trips, *room + 1) : trips;
    loop_.counter = Var(Atom::Kind::late, "trip", 0, loop_.trips - 1);
    loop_.proceed = 1;
  }

  /// False if the state's shapes change from one trip to the next.
  bool build_body(const Tensors& state, const LoopBody& body, const Expr& proceed) {
    Scope scope;
    Tensors inputs;
    for (const Tensor& initial : state)
      inputs.push_back(placeholder(initial.dtype(), initial.shape()));
    Trip trip = body(loop_.counter, inputs);
    Tensors outputs;
    for (size_t i = 0; i < state.size(); ++i) {
      const Tensor& next = trip.state[i];
      if (next.dtype() != state[i].dtype())
        throw Error("a carried value changes from {} to {}", name_of(state[i].dtype()),
                    name_of(next.dtype()));
      const auto may_equal = [](const Dim& a, const Dim& b) { return !equal(a, b).is_value(0); };
      if (!std::ranges::equal(next.shape(), state[i].shape(), may_equal)) return false;
      outputs.push_back(conform(next, state[i].shape(), "a carried value"));
    }
    ends_early_ = !proceed.is_value(1) || !trip.proceed.is_value(1);
    if (ends_early_) {
      loop_.proceed = proceed_;
      scope.add({proceed_, scalar(trip.proceed), Scope::label()});
      inputs.push_back(placeholder(DType::int64, {}));
      outputs.push_back(scalar(Expr(loop_.counter + 1)));
    }
    loop_.carried = outputs.size();
    for (const Tensor& slice : trip.outputs) {
      const Shape shape = substitute(slice.shape(), loop_.counter, 0);
      if (std::ranges::any_of(shape,
                              [&](const Dim& dim) { return is_younger(dim, loop_.counter); })) {
        throw Error("the shape of a stacked output depends on values inside the loop");
      }
      outputs.push_back(conform(slice, shape, "a stacked output"));
    }
    loop_.body = scope.finish_nested(std::move(inputs), std::move(outputs), captured_);
    return true;
  }

  Tensors finish(Tensors operands, const Expr& proceed) {
    const size_t count = operands.size();
    if (loop_.trips == 0) {
      for (const Tensor& each : std::span(loop_.body.outputs).subspan(loop_.carried))
        operands.push_back(fill(each.dtype(), join(0, each.shape()), 0));
      return operands;
    }
    if (ends_early_) {
      Scope::current().add({proceed_, scalar(proceed), Scope::label()});
      operands.push_back(scalar(0));
    }
    operands.insert(operands.end(), captured_.begin(), captured_.end());
    const Tensor call = make_tensor(DType::none, {}, loop_, operands);
    Tensors results;
    for (size_t i = 0; i < count; ++i)
      results.push_back(result_of(call, i, operands[i].dtype(), operands[i].shape()));
    if (loop_.body.outputs.size() == loop_.carried) return results;

    if (capacity_of(loop_.trips).value_or(endless) == endless) {
      throw Error(
          "nothing bounds the number of trips; declare the shapes of the stacked outputs, or make "
          "the count a constant with --const");
    }
    const Dim done = ends_early_ ? as_dim(result_of(call, count, DType::int64, {})(), 0,
                                          loop_.trips, "the number of trips")
                                 : loop_.trips;
    if (room_)
      require(*room_ - done, "the number of trips must be at most the declared dim", done, *room_);
    for (size_t i = loop_.carried; i < loop_.body.outputs.size(); ++i) {
      const Tensor& each = loop_.body.outputs[i];
      results.push_back(slice(result_of(call, i, each.dtype(), join(loop_.trips, each.shape())), 0,
                              0, room_ ? min(done, *room_) : done));
    }
    return results;
  }

 private:
  std::optional<Dim> room_;
  Var proceed_{Atom::Kind::late, "proceed", 0, 1};
  Loop loop_;
  Tensors captured_;
  bool ends_early_ = false;
};

Trip split_trip(Tensors outputs, size_t carried) {
  if (outputs.size() < carried) throw Error("the body has too few outputs");
  const auto middle = outputs.begin() + static_cast<ptrdiff_t>(carried);
  return {{outputs.begin(), middle}, {middle, outputs.end()}};
}

Tensors onnx_loop(const Call& op) {
  const Tensors state(op.inputs().begin() + std::min<ptrdiff_t>(2, std::ssize(op.inputs())),
                      op.inputs().end());
  const Dim trips =
      op.has(0) ? as_dim(clamp(op.scalar(0), 0, endless), 0, endless, "the trip count") : endless;
  const auto body = [&](const Dim& i, Tensors inputs) {
    inputs.insert(inputs.begin(), {scalar(Expr(i)), fill(DType::boolean, {}, 1)});
    Trip trip = split_trip(op.surroundings().lower(op.graph("body"), inputs), state.size() + 1);
    trip.proceed = resolve(cast(DType::boolean, reshape(trip.state[0], {})()));
    trip.state.erase(trip.state.begin());
    return trip;
  };
  const bool is_counted = capacity_of(trips).value_or(endless) != endless;
  const auto room = is_counted ? std::nullopt : op.declared_bound(state.size(), 0);
  if (!is_counted && !room && op.output_count() > state.size() && op.has(0) &&
      !op[0]->is_constant) {
    throw Error(
        "nothing bounds the number of trips; declare the shapes of the stacked outputs, or{}",
        advice_for({op[0]}));
  }
  return iterate(trips, state, body, op.has(1) ? op.scalar(1) : literal(DType::boolean, 1), room);
}

Tensor reversed_if(bool reverses, const Tensor& x, int64_t axis) {
  return reverses ? reverse(x, axis) : x;
}

Tensors scan(const Call& op, const Tensors& inputs, const std::string& directions) {
  const int64_t carried = std::ssize(inputs) - op.integer("num_scan_inputs");
  if (carried < 0 || carried >= std::ssize(inputs)) throw Error("num_scan_inputs is out of range");
  const auto setting = [&](const std::string& name, size_t i) {
    const Integers values = op.integers(name, Integers{});
    return i < values.size() ? values[i] : 0;
  };
  std::vector<std::pair<Tensor, int64_t>> scanned;
  Dim length;
  for (const Tensor& x : Tensors(inputs.begin() + carried, inputs.end())) {
    const int64_t axis = normalise_axis(setting("scan_input_axes", scanned.size()), x.rank());
    length = scanned.empty() ? x.dim(axis)
                             : require_equal(length, x.dim(axis),
                                             "the lengths of the scanned inputs must be equal");
    scanned.emplace_back(reversed_if(setting(directions, scanned.size()) != 0, x, axis), axis);
  }
  Tensors results =
      iterate(length, {inputs.begin(), inputs.begin() + carried}, [&](const Dim& i, Tensors state) {
        for (const auto& [x, axis] : scanned) state.push_back(pick(x, axis, i));
        return split_trip(op.surroundings().lower(op.graph("body"), state),
                          static_cast<size_t>(carried));
      });
  for (size_t i = 0; Tensor& y : std::span(results).subspan(static_cast<size_t>(carried))) {
    Integers order = axes_from(1, y.rank());
    order.insert(order.begin() + normalise_axis(setting("scan_output_axes", i), y.rank()), 0);
    y = transpose(reversed_if(setting("scan_output_directions", i++) != 0, y, 0), order);
  }
  return results;
}

Tensors onnx_scan(const Call& op) {
  Tensors inputs;
  for (size_t i = op.opset() >= 9 ? 0 : 1; i < op.inputs().size(); ++i) inputs.push_back(op[i]);
  if (op.opset() >= 9) return scan(op, inputs, "scan_input_directions");
  // Opset 8 scans each item of a batch.
  if (op.has(0)) throw Error("sequence_lens is not supported");
  const Dim batch = op.ranked(1, 1, max_rank).dim(0);
  return iterate(batch, {}, [&](const Dim& b, const Tensors&) {
    Tensors items;
    for (const Tensor& x : inputs)
      items.push_back(pick(
          conform(x, splice(x.rank() > 0 ? x.shape() : Shape{1}, 0, batch), "an input"), 0, b));
    return Trip{{}, scan(op, items, "directions")};
  });
}

}  // namespace

/// Where the two sides of an If give an output different shapes, each writes it flat into a buffer
/// that fits either, and adds its dims as further outputs.
Tensors choose(const Call& op, const std::function<Tensors(bool side)>& lower) {
  const Expr condition = op.scalar(0);
  if (condition.is(Op::literal)) return lower(condition.is_value(1));

  Branch branch{as_dim(condition, 0, 1, "the condition"), {}};
  Tensors captured;
  for (const bool side : {true, false}) {
    Scope scope;
    try {
      branch.sides.push_back(scope.finish_nested({}, lower(side), captured));
    } catch (const Error& error) {
      // Exporters write branches that are valid only for the inputs that take them.
      throw Error("{}\n  if this branch is never taken, the condition can be decided:{}",
                  error.what(), advice_for({op[0]}));
    }
  }
  const Tensors then = branch.sides[0].outputs;
  const Tensors otherwise = branch.sides[1].outputs;
  if (then.size() != otherwise.size())
    throw Error("the branches have {} and {} outputs", then.size(), otherwise.size());
  for (size_t i = 0; i < then.size(); ++i) {
    if (then[i].dtype() != otherwise[i].dtype() || then[i].rank() != otherwise[i].rank()) {
      throw Error("the branches must agree in type and rank, but output {} is {} {} and {} {}{}", i,
                  name_of(then[i].dtype()), to_string(then[i].shape()),
                  name_of(otherwise[i].dtype()), to_string(otherwise[i].shape()),
                  advice_for({op[0]}));
    }
    if (then[i].shape() == otherwise[i].shape()) continue;
    const Dim room = max(capacity_or_fail(then[i].size()), capacity_or_fail(otherwise[i].size()));
    for (Graph& side : branch.sides) {
      const Tensor x = side.outputs[i];
      side.outputs[i] = compute(x.dtype(), {room}, [&](const Index& p) {
        return when(p[0] < x.size(), x.stored(unflatten(p[0], x.shape())), 0);
      });
      for (const Dim& dim : x.shape()) side.outputs.push_back(scalar(Expr(dim)));
    }
  }

  const Tensors stored = branch.sides[0].outputs;
  const Tensor call = make_tensor(DType::none, {}, std::move(branch), captured);
  Tensors results;
  for (size_t i = 0, next = then.size(); i < then.size(); ++i) {
    const Tensor result =
        results.emplace_back(result_of(call, i, stored[i].dtype(), stored[i].shape()));
    if (then[i].shape() == otherwise[i].shape()) continue;
    Shape shape = then[i].shape();
    for (size_t axis = 0; axis < shape.size(); ++axis, ++next) {
      const Dim& other = otherwise[i].shape()[axis];
      if (shape[axis] == other) continue;
      shape[axis] =
          as_dim(result_of(call, next, DType::int64, {})(), 0,
                 max(capacity_or_fail(shape[axis]), capacity_or_fail(other)), "a dim of an output");
    }
    results.back() = compute(result.dtype(), shape,
                             [&](const Index& p) { return result.stored({flatten(p, shape)}); });
  }
  return results;
}

Tensors iterate(const Dim& trips, const Tensors& state, const LoopBody& body, const Expr& proceed,
                const std::optional<Dim>& room) {
  const bool is_counted = trips.is_constant() && trips != 0 && proceed.is_value(1);
  if (!is_counted || trips.constant() > always_unrolled_trips) {
    LoopBuilder builder(trips, room);
    if (builder.build_body(state, body, proceed)) return builder.finish(state, proceed);
  }
  if (is_counted && trips.constant() <= max_unrolled_trips) {
    if (auto results = unroll(trips.constant(), state, body)) return *results;
  }
  throw Error("a carried value changes its shape, which needs a constant count of at most {} trips",
              max_unrolled_trips);
}

void add_control_flow_ops(OpTable& table) {
  table.onnx("If", "cond:bool; else_branch then_branch", onnx_if);
  table.onnx("Loop", "M:int64? cond:bool? v_initial:any?*; body", onnx_loop);
  table.onnx("Scan",
             "first:any? rest:any?*; body directions num_scan_inputs scan_input_axes "
             "scan_input_directions scan_output_axes scan_output_directions",
             onnx_scan);
}

}  // namespace kpack
