// A loop's body is lowered once, on placeholders. What that shows may call for another try:
//
// - A carried integer that only counts becomes a function of the trip. Keras ends its loops on
//   `t + 1 < steps`, which then is a count of trips and no condition.
// - A carried value whose shape changes gets a dim that the loop decides.
// - A tensor may be as long as the number of the trip, which then needs a bound too, or must grow.
// - Stacked outputs need room for all trips. If nothing bounds those, an outer loop runs this one
// in
//   chunks, each as long as all before it, and joins their stacks.
#include <algorithm>

#include "compiler/ir/print.h"
#include "compiler/ir/rewrite.h"
#include "compiler/ir/shape_arithmetic.h"
#include "compiler/ops/library.h"

namespace kpack {
namespace {

/// A loop whose state changes its shape is unrolled up to this many trips, so that all its shapes
/// are known.
constexpr int64_t max_unrolled_trips = 256;
/// Most loops that only a condition ends are done within it.
constexpr int64_t first_chunk = 64;

Expr yes() { return literal(DType::boolean, 1); }
Tensor scalar(const Expr& value) { return fill(DType::int64, {}, value); }
Expr only_element(const Tensor& x) { return x.stored(Index(x.shape().size(), 0)); }

Tensors first_of(const Tensors& all, size_t count) {
  return {all.begin(), all.begin() + static_cast<ptrdiff_t>(count)};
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

/// `item` on top of `pile`, whose other dims matter only if it is not empty.
Tensor stacked_on(const Tensor& pile, const Tensor& item) {
  const Dim& height = pile.dim(0);
  for (int64_t axis = 0; axis < item.rank(); ++axis) {
    const Dim difference = pile.dim(axis + 1) - item.dim(axis);
    require(max(min(difference, -difference), -height),
            "a stacked output must have the same dims on every trip", pile.dim(axis + 1),
            item.dim(axis));
  }
  return compute(item.dtype(), join(height + 1, item.shape()), [&](const Index& i) {
    return when(i[0] < height, pile.stored(i), item.stored(part(i, 1)));
  });
}

bool is_sized_by(const Var& var, const Tensors& roots) {
  const auto mentions = [&](const Dim& dim) { return sources_of(dim.vars()).contains(var); };
  return std::ranges::any_of(tensors_of(roots), [&](const Tensor& tensor) {
    const auto* loop = tensor.as<Loop>();
    return std::ranges::any_of(tensor.shape(), mentions) ||
           (loop != nullptr && mentions(loop->trips)) ||
           std::ranges::any_of(graphs_in(tensor),
                               [&](const Graph& g) { return is_sized_by(var, roots_of(g)); });
  });
}

class LoopBuilder {
 public:
  LoopBuilder(Dim trips, Tensors state, LoopBody body, Expr proceed, std::optional<Dim> room)
      : trips_(std::move(trips)),
        state_(std::move(state)),
        body_(std::move(body)),
        proceed_(std::move(proceed)),
        room_(std::move(room)) {
    for (const Tensor& initial : state_) shapes_.push_back(initial.shape());
    const int64_t limit =
        Scope::current().range_named(Scope::current().dim_name(state_.size(), 0)).high;
    if (limit != Interval::infinity) room_ = room_ ? min(*room_, limit) : limit;
  }

  Tensors build() {
    for (bool may_unroll = true;;) {
      const Finding finding = try_body();
      if (finding == Finding::done) return finish();
      if (finding == Finding::no_room) return in_chunks();
      if (finding == Finding::slices_vary) return carrying_stacks();
      if (finding == Finding::rewritten) continue;
      const bool is_short =
          trips_.is_constant() && trips_ != 0 && trips_.constant() <= max_unrolled_trips;
      if (finding == Finding::shapes_change && is_short && proceed_.is_value(1) &&
          std::exchange(may_unroll, false)) {
        if (auto results = unroll(trips_.constant(), state_, body_)) return *results;
      }
      loosen_shapes();
    }
  }

 private:
  enum class Finding : uint8_t {
    done,
    rewritten,
    shapes_may_change,
    shapes_change,
    slices_vary,
    no_room
  };

  /// A bound that has yet to be proved. With a `step`, no trip adds more than that to the dim.
  struct Guess {
    Var dim;
    std::optional<Dim> step;
  };

  /// Exporters write the largest int32 for "no limit" too.
  bool has_bound() const {
    const Dim most = capacity_of(trips_).value_or(endless);
    return !most.is_constant() || most.constant() < INT32_MAX;
  }

  Finding try_body() {
    loop_ = {};
    // One trip too many is enough to tell that the outputs do not fit.
    loop_.trips = room_ && !has_bound() ? min(trips_, *room_ + 1) : trips_;
    loop_.counter = Var(Atom::Kind::late, "trip", 0, loop_.trips - 1);
    Scope scope(loop_.counter);
    Tensors inputs;
    for (size_t i = 0; i < state_.size(); ++i)
      inputs.push_back(placeholder(state_[i].dtype(), shapes_[i]));
    last_ = body_(loop_.counter, inputs);
    if (!std::exchange(has_sought_count_, true) && find_count(inputs)) return Finding::rewritten;
    if (!has_bound() && !room_ && open_trip()) return Finding::rewritten;
    if (const std::optional<Finding> change = compare_shapes()) return *change;
    for (Tensor& slice : last_.outputs) {
      const Shape shape = substitute(slice.shape(), loop_.counter, 0);
      if (!std::ranges::all_of(shape, [&](const Dim& dim) { return is_invariant(dim); }))
        return Finding::slices_vary;
      slice = conform(slice, shape, "a stacked output");
    }
    if (!last_.outputs.empty() && !has_bound() && !room_) return Finding::no_room;

    Tensors outputs = last_.state;
    require_room(outputs);
    Expr proceed = yes();
    for (const Expr& condition : conjuncts(last_.proceed)) {
      if (std::ranges::count(counts_, count_from(condition)) == 0) proceed = proceed && condition;
    }
    loop_.proceed = proceed_.is_value(1) && proceed.is_value(1) ? Dim(1) : proceeds_;
    if (loop_.proceed != 1) {
      scope.add({proceeds_, scalar(proceed), Scope::label()});
      inputs.push_back(placeholder(DType::int64, {}));
      outputs.push_back(scalar(Expr(loop_.counter + 1)));
    }
    loop_.carried = outputs.size();
    std::ranges::copy(last_.outputs, std::back_inserter(outputs));
    loop_.body = scope.finish_nested(std::move(inputs), std::move(outputs), captured_);
    return Finding::done;
  }

  bool is_invariant(const Dim& dim) const { return is_older(dim, start_); }

  /// If a condition is just a limit on the trip, the trips that it allows once the first has begun.
  std::optional<Dim> count_from(const Expr& condition) const {
    if (!condition.is(Op::holds) || condition->dims[0].reads_data()) return std::nullopt;
    const Dim& slack = condition->dims[0];
    const Dim stride = stride_of(slack, loop_.counter).value_or(0);
    const Dim first = slack - stride * loop_.counter;
    if (!stride.is_constant() || stride.constant() >= 0 || !is_invariant(first))
      return std::nullopt;
    return first / -stride + 2;
  }

  /// Whether some of the condition turns out to be a count. The loop is then rewritten to use it.
  bool find_count(const Tensors& inputs) {
    if (last_.proceed.is(Op::literal)) return false;
    std::map<size_t, std::pair<Dim, int64_t>> counters;  // The first value and the step.
    Rewriter by_trip;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!is_signed(inputs[i].dtype()) || inputs[i].size() != 1 || last_.state[i].size() != 1)
        continue;
      const Expr before = only_element(inputs[i]);
      const Expr after = resolve(only_element(last_.state[i]));
      const bool steps = after.is(Op::add) && after[0].same_as(before) && after[1].is(Op::literal);
      const std::optional<Dim> first = symbolic_value(resolve(only_element(state_[i])));
      if (!first || !(steps || after.same_as(before))) continue;
      counters[i] = {*first, steps ? after[1]->value.integer : 0};
      by_trip.replace(before,
                      cast(before.dtype(), Expr(*first + loop_.counter * counters[i].second)));
    }
    std::vector<Dim> counts;
    std::vector<Expr> starts = conjuncts(proceed_);
    for (const Expr& condition : conjuncts(resolve(by_trip(last_.proceed)))) {
      const std::optional<Dim> count = count_from(condition);
      if (!count) continue;
      // The first trip is often under the same condition.
      const Expr start = substitute(condition, loop_.counter, -1);
      const bool guards_first =
          std::erase_if(starts, [&](const Expr& x) { return x.same_as(start); }) > 0;
      const Dim allowed = max(counts.emplace_back(*count), guards_first ? 0 : 1);
      trips_ = trips_ == endless ? allowed : min(trips_, allowed);
    }
    if (counts.empty()) return false;
    counts_ = std::move(counts);
    proceed_ = yes();
    for (const Expr& start : starts) proceed_ = proceed_ && start;
    body_ = [counters, body = body_](const Dim& trip, Tensors state) {
      for (const auto& [i, counter] : counters)
        state[i] =
            fill(state[i].dtype(), state[i].shape(), Expr(counter.first + trip * counter.second));
      return body(trip, state);
    };
    return true;
  }

  /// Whether the number of the trip sizes a tensor. It then becomes a dim with no bound, since its
  /// own bound would size a buffer.
  bool open_trip() {
    Tensors roots = roots_of(Scope::current().so_far());
    std::ranges::copy(last_.state, std::back_inserter(roots));
    std::ranges::copy(last_.outputs, std::back_inserter(roots));
    std::ranges::copy(tensors_read(last_.proceed), std::back_inserter(roots));
    if (!is_sized_by(loop_.counter, roots)) return false;
    body_ = [body = body_](const Dim& trip, const Tensors& state) {
      Scope& scope = Scope::current();
      const Var opened = scope.late_dim(scope.dim_name(0, 0) + ".trip", 0, std::nullopt);
      scope.add({opened, scalar(Expr(trip)), Scope::label() + ": the number of the trip"});
      return body(opened, state);
    };
    return true;
  }

  Var varying_dim(const Dim& dim) const {
    const auto found = std::ranges::find(dims_, dim.as_atom(), &Var::get);
    return found != dims_.end() ? *found : Var();
  }

  bool fits(const Dim& next, const Dim& now) const {
    const Var dim = varying_dim(now);
    if (!dim) return next == now;
    const auto guess = std::ranges::find(guesses_, dim, &Guess::dim);
    return guess == guesses_.end() ||
           proves((guess->step ? now + *guess->step : dim.high()) - next);
  }

  std::optional<Finding> compare_shapes() const {
    std::optional<Finding> finding;
    for (size_t i = 0; i < state_.size(); ++i) {
      const Tensor& next = last_.state[i];
      if (next.dtype() != state_[i].dtype())
        throw Error("a carried value changes from {} to {}", name_of(state_[i].dtype()),
                    name_of(next.dtype()));
      if (next.rank() != state_[i].rank()) return Finding::shapes_change;
      for (int64_t axis = 0; axis < next.rank(); ++axis) {
        if (fits(next.dim(axis), at(shapes_[i], axis))) continue;
        if (equal(next.dim(axis), at(shapes_[i], axis)).is_value(0)) return Finding::shapes_change;
        finding = Finding::shapes_may_change;
      }
    }
    return finding;
  }

  void loosen_shapes() {
    for (size_t i = 0; i < state_.size(); ++i) {
      const Tensor& next = last_.state[i];
      if (next.rank() != state_[i].rank()) {
        throw Error(
            "a carried value changes its rank, which needs a constant count of at most {} trips",
            max_unrolled_trips);
      }
      for (int64_t axis = 0; axis < next.rank(); ++axis) {
        if (!fits(next.dim(axis), at(shapes_[i], axis))) at(shapes_[i], axis) = looser_dim(i, axis);
      }
    }
  }

  /// A dim that changes is first guessed to stay within what one trip makes of it, as it does where
  /// it is broadcast, and then to rise by the same step on each of a known number of trips. If
  /// neither can be proved, only the user can bound it.
  Var looser_dim(size_t value, int64_t axis) {
    Scope& scope = Scope::current();
    const std::string name = scope.dim_name(value, axis);
    const Dim& now = at(shapes_[value], axis);
    const Dim& next = last_.state[value].dim(axis);
    const auto guess = std::ranges::find(guesses_, varying_dim(now), &Guess::dim);
    std::optional<Dim> step;
    std::optional<Dim> most;
    if (guess == guesses_.end()) {
      most = capacity_of(max(now, next));
    } else if (!guess->step && has_bound() && last_.proceed.is_value(1)) {
      step = capacity_of(max(next - now, 0));
      if (step) most = capacity_of(state_[value].dim(axis) + trips_ * *step);
    }
    if (scope.range_named(name).high != Interval::infinity || (most && !is_invariant(*most)))
      most.reset();
    const Var named = scope.late_dim(name, 0, most);
    std::erase(dims_, varying_dim(now));
    const Var dim = dims_.emplace_back(named->kind, name, 0, named.high());
    if (most) guesses_.push_back({dim, step});
    return dim;
  }

  void require_room(const Tensors& values) const {
    for (size_t i = 0; i < state_.size(); ++i) {
      for (int64_t axis = 0; axis < values[i].rank(); ++axis) {
        const Var dim = varying_dim(at(shapes_[i], axis));
        if (!dim || !dim->has_high()) continue;
        require(dim.high() - values[i].dim(axis),
                "a dim of a carried value must be at most its upper bound", values[i].dim(axis),
                dim.high());
      }
    }
  }

  /// An empty stack for each of the body's slices.
  Tensors with_empty_stacks() const {
    Tensors state = state_;
    for (const Tensor& slice : last_.outputs) {
      Shape shape = {0};
      for (const Dim& dim : slice.shape()) shape.push_back(is_invariant(dim) ? dim : 0);
      state.push_back(fill(slice.dtype(), shape, 0));
    }
    return state;
  }

  /// Where only a trip can tell the shape of its slices, each stack is state that grows by one.
  Tensors carrying_stacks() const {
    const size_t count = state_.size();
    const auto trip = [&](const Dim& i, const Tensors& state) {
      Trip next = body_(i, first_of(state, count));
      for (const Tensor& slice : std::exchange(next.outputs, {}))
        next.state.push_back(stacked_on(state[next.state.size()], slice));
      return next;
    };
    return iterate(trips_, with_empty_stacks(), trip, proceed_);
  }

  Tensors in_chunks() const {
    const size_t count = state_.size();
    const auto chunk = [&](const Dim&, const Tensors& state) {
      const Dim done = state[count].dim(0);
      const auto trip = [&](const Dim& i, const Tensors& inner) {
        Trip next = body_(done + i, first_of(inner, count));
        next.state.push_back(fill(DType::boolean, {}, next.proceed));
        return next;
      };
      Tensors inner = first_of(state, count);
      inner.push_back(fill(DType::boolean, {}, 1));
      const Dim length = max(done, first_chunk);
      const Tensors results =
          iterate(trips_ == endless ? length : min(length, max(trips_ - done, 0)), inner, trip);
      Trip next{first_of(results, count), {}};
      for (size_t i = count; i < state.size(); ++i)
        next.state.push_back(concat({state[i], results[i + 1]}, 0));
      next.proceed = results[count]() && next.state[count].dim(0) < trips_;
      return next;
    };
    return iterate(endless, with_empty_stacks(), chunk, proceed_);
  }

  Tensors finish() {
    if (loop_.trips == 0) return with_empty_stacks();
    Scope& scope = Scope::current();
    const size_t count = state_.size();
    const bool ends_early = loop_.proceed != 1;
    require_room(state_);
    Tensors operands = state_;
    if (ends_early) {
      scope.add({proceeds_, scalar(proceed_), Scope::label()});
      operands.push_back(scalar(0));
    }
    std::ranges::copy(captured_, std::back_inserter(operands));
    loop_.dims = dims_;
    const Tensor call = make_tensor(DType::none, {}, loop_, operands);
    for (const Var& dim : dims_) scope.add({dim, call, Scope::label()});
    const auto result = [&](size_t i, DType dtype, Shape shape) {
      return make_tensor(dtype, std::move(shape), Result{i}, {call});
    };
    Tensors results;
    for (size_t i = 0; i < count; ++i) results.push_back(result(i, state_[i].dtype(), shapes_[i]));
    if (last_.outputs.empty() && loop_.trips == trips_) return results;

    Dim done = ends_early ? as_dim(result(count, DType::int64, {})(), 0, loop_.trips,
                                   "the number of trips")
                          : loop_.trips;
    if (room_ && !has_bound()) {
      require(*room_ - done, "the number of trips must be at most the declared dim", done, *room_);
      done = min(done, *room_);
    }
    for (size_t i = loop_.carried; const Tensor& each : last_.outputs)
      results.push_back(
          slice(result(i++, each.dtype(), join(loop_.trips, each.shape())), 0, 0, done));
    return results;
  }

  Dim trips_;
  Tensors state_;
  LoopBody body_;
  Expr proceed_;
  std::optional<Dim> room_;
  Var start_ = Var::index(1);  ///< Whatever is older is the same on every trip.
  Var proceeds_{Atom::Kind::late, "proceed", 0, 1};

  // What earlier tries have found.
  bool has_sought_count_ = false;
  std::vector<Dim> counts_;
  std::vector<Shape> shapes_;
  std::vector<Var> dims_;
  std::vector<Guess> guesses_;

  // The latest try.
  Trip last_;
  Loop loop_;
  Tensors captured_;
};

}  // namespace

Tensors iterate(const Dim& trips, const Tensors& state, const LoopBody& body, const Expr& proceed,
                const std::optional<Dim>& room) {
  if (trips == 1 && proceed.is_value(1)) return unroll(1, state, body).value_or(Tensors());
  return LoopBuilder(trips, state, body, proceed, room).build();
}

}  // namespace kpack
