// No op knows of state. An append is found from what the new value says of its elements:
//
//   present[h, t, d] = when(t < past, cache[h, t, d], fresh[h, t - past, d])
//
// Before the first step of `t` at which a condition changes, this is the old element in the same
// place. So only the steps from `past` on need writing. That holds whichever ops spell it, and also
// where values decide the step, as they do in a padded batch.
#include "compiler/lower/update_in_place.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/ir/procedure.h"
#include "compiler/ir/rewrite.h"
#include "compiler/ir/scope.h"
#include "compiler/lower/moved_values.h"

namespace kpack {
namespace {

/// The first elements of `store` along each axis.
Tensor corner_of(const Tensor& store, const Shape& shape) {
  if (store.shape() == shape) return store;
  const std::vector<Var> axes = variables_over(shape);
  return compute_over(axes, store.stored(join(axes)), store->origin);
}

/// A new value, as an expression of its axes. Before `first` along `axis`, it is the old one.
struct Rows {
  std::vector<Var> axes;
  Expr value;
  std::optional<size_t> axis = std::nullopt;
  Dim first = 0;
};

Rows rows_of(const Tensor& before, const Tensor& after, const Shape& shape,
             const MovedValues& moved) {
  const std::vector<Var> axes = variables_over(shape);
  const Expr value = moved.element(after, join(axes));
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    const std::optional<Prefix> prefix = prefix_of(value, axes[axis]);
    if (prefix && agree(prefix->value, before.stored(join(axes))) &&
        mentioned({axes.begin() + static_cast<ptrdiff_t>(axis), axes.end()}, prefix->length)
            .empty())
      return {axes, value, axis, clamp(prefix->length, 0, shape[axis])};
  }
  return {axes, after.stored(join(axes))};
}

Tensor with_rows_written(const Tensor& store, const Tensor& before, const Rows& rows) {
  ProcedureBuilder p;
  const Tensor result = p.buffer(store);
  const Index own = join(rows.axes);
  const Expr value = Rewriter().replace(before.stored(own), result.stored(own))(rows.value);
  const std::function<void(const Index&)> write = [&](const Index& i) {
    Rewriter here;
    for (size_t axis = 0; axis < i.size(); ++axis) here.replace(rows.axes[axis], i[axis]);
    if (i.size() == own.size()) return p.set(result.stored(i), here(value));
    p.loop(i.size() == rows.axis ? here(rows.first) : 0, rows.axes[i.size()].extent(),
           [&](const Dim& step) { write(join(i, step)); });
  };
  write({});
  return p.finish()[0];
}

/// Where each element of `joined` lies in the new value, if all of them do.
std::optional<Index> place_in(const Rows& rows, const Tensor& before, const Tensor& joined,
                              const MovedValues& moved) {
  const std::vector<Var>& axes = joined.as<Compute>()->axes;
  const Expr value = moved.element(joined, join(axes));
  for (const Var& axis : axes) {
    const std::optional<Prefix> prefix = prefix_of(value, axis);
    if (!prefix || joined.dtype() != before.dtype() || !prefix->value.is(Op::load) ||
        tensor_of(prefix->value) != before)
      continue;
    const Index& place = prefix->value->dims;
    if (place.size() == rows.axes.size() && inside(place, extents_of(rows.axes)).is_value(1) &&
        agree(value, Rewriter().replace(rows.axes, place)(rows.value)))
      return place;
  }
  return std::nullopt;
}

class Updater {
 public:
  explicit Updater(Graph graph) : graph_(std::move(graph)), readers_(readers_in(graph_)) {}

  Graph run(const std::vector<Update>& updates) {
    const Graph old = graph_;
    for (const Update& update : updates) add(update, old);
    replace_roots(graph_, [&](const Tensor& root) { return rebuilt(root); });
    return std::move(graph_);
  }

 private:
  /// The graph's output becomes a tensor that still reads the old ones, until all is rebuilt.
  void add(const Update& update, const Graph& old) {
    Scope::current().start_op(update.label);
    const Tensor& before = old.inputs[update.input];
    const Tensor& after = old.outputs[update.output];
    const Tensor store =
        update.growing_axes.empty()
            ? before
            : placeholder(before.dtype(), update.room, before.as<Placeholder>()->input_name);
    graph_.inputs[update.input] = store;
    rebuilt_[before] = corner_of(store, before.shape());
    const Shape shape = guarded_shape(update, after);
    Tensor& output = graph_.outputs[update.output];
    output = from_branch(update, before, after, store);
    if (output) return;

    const MovedValues moved(before, readers_);
    const Rows rows = rows_of(before, after, shape, moved);
    if (!rows.axis && update.growing_axes.empty()) {
      output = corner_of(after, shape);
      return;
    }
    output = after == before ? store : with_rows_written(store, before, rows);
    if (!rows.axis) return;
    for (const Tensor& joined : moved.joins()) {
      if (const std::optional<Index> place = place_in(rows, before, joined, moved))
        views_[joined] = with_body(joined, output.stored(*place));
    }
  }

  /// The new value's shape, with the room's own dims where they must be equal.
  Shape guarded_shape(const Update& update, const Tensor& after) {
    Shape shape = update.room;
    for (int64_t axis = 0; Dim& dim : shape) {
      const Dim& extent = after.dim(axis);
      const bool grows = std::ranges::count(update.growing_axes, axis) > 0;
      const Dim slack = grows ? dim - extent : min(dim - extent, extent - dim);
      const std::string message =
          grows ? fmt::format("its length along axis {} must be at most its bound", axis)
                : fmt::format("its dim {} must be equal after a run and before it", axis);
      if (!proves(slack) && guarded_.insert(slack.fingerprint()).second)
        graph_.guards.push_back({slack, update.label + ": " + message, extent, dim});
      if (grows) dim = extent;
      ++axis;
    }
    return shape;
  }

  /// If a branch makes the new value from the old, each of its sides updates the store. That is one
  /// more result of the branch, which does not exist until it is rebuilt.
  Tensor from_branch(Update update, const Tensor& before, const Tensor& after,
                     const Tensor& store) {
    const auto* result = after.as<Result>();
    const Tensor call = result != nullptr ? after->operands[0] : Tensor();
    if (!call || call.as<Branch>() == nullptr) return {};
    update.input = std::ranges::find(call->operands, before) - call->operands.begin();
    if (update.input == call->operands.size()) return {};
    update.output = result->index;
    std::vector<std::pair<Update, Tensor>>& updates = branch_updates_[call];
    const Tensor updated =
        make_tensor(store.dtype(), store.shape(),
                    Result{call.as<Branch>()->shapes.size() + updates.size()}, {call});
    updates.emplace_back(std::move(update), store);
    views_[after] = corner_of(updated, after.shape());
    return updated;
  }

  Tensor rebuilt_branch(const Tensor& call) {
    Branch branch = *call.as<Branch>();
    std::vector<Tensor> operands;
    for (const Tensor& operand : call->operands) operands.push_back(rebuilt(operand));
    std::vector<Update> updates;
    for (const auto& [update, store] : branch_updates_.at(call)) {
      operands[update.input] = store;
      updates.push_back(update);
      updates.back().output = branch.shapes.size();
      branch.shapes.push_back(update.room);
      for (Graph& side : branch.sides) side.outputs.push_back(Tensor(side.outputs[update.output]));
    }
    // The old result keeps no elements, only its dims, which the branch must still give.
    for (const auto& [update, store] : branch_updates_.at(call)) {
      branch.shapes[update.output].emplace_back(0);
      for (Graph& side : branch.sides) {
        Tensor& old = side.outputs[update.output];
        old = compute(old.dtype(), join(old.shape(), 0), {});
      }
    }
    for (Graph& side : branch.sides) side = update_in_place(std::move(side), updates);
    return make_tensor(DType::none, {}, std::move(branch), std::move(operands), call->origin);
  }

  /// A joined tensor that its own store's new rows depend on cannot be a view of that store. It is
  /// then met again on the way, and rebuilt as it is.
  Tensor rebuilt(const Tensor& tensor) {
    if (const auto known = rebuilt_.find(tensor); known != rebuilt_.end()) return known->second;
    const auto view = views_.find(tensor);
    Tensor now;
    if (view != views_.end() && tried_.insert(tensor).second) {
      now = rebuilt(view->second);
    } else if (branch_updates_.contains(tensor)) {
      now = rebuilt_branch(tensor);
    } else {
      now = with_operands(tensor, [&](const Tensor& operand) { return rebuilt(operand); });
    }
    return rebuilt_.try_emplace(tensor, now).first->second;
  }

  Graph graph_;
  Readers readers_;
  FingerprintSet guarded_;
  std::map<Tensor, Tensor> views_;  ///< Of new stores, by the tensors that they stand for.
  std::map<Tensor, std::vector<std::pair<Update, Tensor>>> branch_updates_;  ///< With their stores.
  std::map<Tensor, Tensor> rebuilt_;
  std::set<Tensor> tried_;  ///< Those of `views_` that have been met.
};

}  // namespace

Graph update_in_place(Graph graph, const std::vector<Update>& updates) {
  return Updater(std::move(graph)).run(updates);
}

}  // namespace kpack
