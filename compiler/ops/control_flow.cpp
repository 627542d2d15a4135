// ONNX's If, Loop and Scan.
#include <algorithm>

#include "compiler/ops/sequences.h"

namespace kpack {
namespace {

Tensors onnx_if(const Call& op) {
  const auto lower = [&](bool side) {
    return op.surroundings().lower(op.graph(side ? "then_branch" : "else_branch"), {});
  };
  if (const Expr condition = op.scalar(0); condition.is(Op::literal))
    return lower(condition.is_value(1));
  const Var start = Var::index(1);
  SequenceCarrier carrier;
  return carrier.unpack(choose(op, [&](bool side) {
    Tensors outputs = lower(side);
    if (carrier.extra_count() == 0 && std::ranges::any_of(outputs, &Tensor::as<Sequence>)) {
      const Scope trial;
      carrier.learn(outputs, start);
      carrier.learn(lower(!side), start);
    }
    return carrier.pack(std::move(outputs));
  }));
}

Trip split_trip(Tensors outputs, size_t carried) {
  if (outputs.size() < carried) throw Error("the body has too few outputs");
  const auto middle = outputs.begin() + static_cast<ptrdiff_t>(carried);
  return {{outputs.begin(), middle}, {middle, outputs.end()}};
}

/// Whether all that a body does with one of its carried values is to append one item.
bool only_appends(const ModelGraph& body, size_t value) {
  if (value + 2 >= body.inputs.size() || value + 1 >= body.outputs.size()) return false;
  std::vector<const std::string*> reads;
  for (const Node& node : body.nodes) list_reads(node, reads);
  for (const std::string& output : body.outputs) reads.push_back(&output);
  const auto is_read_once = [&](const std::string& name) {
    return std::ranges::count(reads, name, [](const std::string* read) { return *read; }) == 1;
  };
  const std::string& before = body.inputs[value + 2].name;
  const std::string& after = body.outputs[value + 1];
  return is_read_once(before) && is_read_once(after) &&
         std::ranges::any_of(body.nodes, [&](const Node& node) {
           return node.type == "SequenceInsert" && node.inputs.size() == 2 &&
                  node.inputs[0] == before && node.outputs == std::vector{after};
         });
}

/// A dim that the body declares as fixed is held to that, unless it certainly changes.
Tensor as_declared(const Tensor& next, const Tensor& now, const TensorSpec& spec) {
  if (!spec.shape || std::ssize(*spec.shape) != now.rank() || next.rank() != now.rank())
    return next;
  Shape shape = next.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Dim& dim = now.shape()[axis];
    if (dim.is_constant() && (*spec.shape)[axis].high == dim.constant() &&
        !equal(shape[axis], dim).is_value(0))
      shape[axis] = dim;
  }
  return conform(next, shape, "a carried value");
}

class OnnxLoop {
 public:
  explicit OnnxLoop(const Call& op)
      : op_(op),
        state_(op.inputs().begin() + std::min<ptrdiff_t>(2, std::ssize(op.inputs())),
               op.inputs().end()) {}

  Tensors lower() {
    find_lists();
    Tensors carried;
    for (size_t i = 0; i < state_.size(); ++i) {
      if (!lists_.contains(i)) carried.push_back(state_[i]);
    }
    const Dim trips = op_.has(0)
                          ? as_dim(clamp(op_.scalar(0), 0, endless), 0, endless, "the trip count")
                          : endless;
    Tensors results = iterate_with_sequences(
        trips, carried, [&](const Dim& i, const Tensors& state) { return run_trip(i, state); },
        op_.has(1) ? op_.scalar(1) : literal(DType::boolean, 1),
        op_.declared_bound(state_.size(), 0));
    for (auto stack = results.size() - lists_.size(); const size_t i : lists_) {
      const Tensor list = extended(state_[i], results[stack]);
      results.erase(results.begin() + static_cast<ptrdiff_t>(stack++));
      results.insert(results.begin() + static_cast<ptrdiff_t>(i), list);
    }
    return results;
  }

 private:
  /// A sequence that only collects items of one shape is made as a stacked output, since as state
  /// it would be copied on every trip.
  void find_lists() {
    std::set<size_t> lists;
    for (size_t i = 0; i < state_.size(); ++i) {
      if (state_[i].as<Sequence>() != nullptr && only_appends(op_.graph("body"), i))
        lists.insert(i);
    }
    if (lists.empty() || std::ranges::count_if(state_, &Tensor::as<Sequence>) > std::ssize(lists))
      return;
    const Var trip(Atom::Kind::late, "trip", 0, Interval::infinity);
    const Scope trial(trip);
    Tensors state = state_;
    for (const size_t i : lists) state[i] = sequence_of({});
    const Tensors next = run_trip(trip, state).state;
    const auto keeps_shape = [](const Tensor& a, const Tensor& b) {
      return a.shape() == b.shape();
    };
    if (!std::ranges::equal(state, next, keeps_shape)) return;
    std::ranges::copy_if(lists, std::inserter(lists_, lists_.end()), [&](size_t i) {
      return std::ranges::all_of(next[i]->operands.at(0).shape(),
                                 [&](const Dim& dim) { return is_older(dim, trip); });
    });
  }

  Trip run_trip(const Dim& i, Tensors inputs) const {
    for (const size_t list : lists_)
      inputs.insert(inputs.begin() + static_cast<ptrdiff_t>(list), sequence_of({}));
    inputs.insert(inputs.begin(), {fill(DType::int64, {}, Expr(i)), fill(DType::boolean, {}, 1)});
    const Trip all =
        split_trip(op_.surroundings().lower(op_.graph("body"), inputs), state_.size() + 1);
    Trip trip{{}, all.outputs, resolve(cast(DType::boolean, reshape(all.state[0], {})()))};
    for (size_t k = 0; k < state_.size(); ++k) {
      const Tensor& next = all.state[k + 1];
      if (lists_.contains(k)) {
        trip.outputs.push_back(next->operands.at(0));
      } else {
        trip.state.push_back(as_declared(next, inputs[k + 2], op_.graph("body").inputs.at(k + 2)));
      }
    }
    return trip;
  }

  const Call& op_;
  Tensors state_;
  std::set<size_t> lists_;
};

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

void add_control_flow_ops(OpTable& table) {
  table.onnx("If", "cond:bool; else_branch then_branch", onnx_if);
  table.onnx("Loop", "M:int64? cond:bool? v_initial:any|sequence?*; body",
             [](const Call& op) { return OnnxLoop(op).lower(); });
  table.onnx("Scan",
             "first:any? rest:any?*; body directions num_scan_inputs scan_input_axes "
             "scan_input_directions scan_output_axes scan_output_directions",
             onnx_scan);
}

}  // namespace kpack
