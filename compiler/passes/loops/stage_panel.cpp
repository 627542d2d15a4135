#include "compiler/passes/loops/stage_panel.h"

#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

/// Loads that one trip of the copy makes, to spread the cost of its loop.
constexpr int64_t loads_per_trip = 8;

}  // namespace

StagedPanel::StagedPanel(const ScheduledNest& scheduled, const Target& target)
    : lane_(scheduled.tiling.lane), channels_(scheduled.schedule.panel()) {
  const Expr dot = find_all(scheduled.nest.value, Op::dot)[0];
  weights_ = tensors_read(dot[1])[0];
  lanes_ = target.lanes(size_of(weights_.dtype()));
  copy_ = make_tensor(weights_.dtype(), {weights_.size() / ceil_divide(lane_.extent(), channels_)},
                      Scratch{});
}

Stmts StagedPanel::copy(const Dim& channel) const {
  const int64_t size = copy_.size().constant();
  const auto part = [&](const Dim& first, int64_t count) {
    std::vector<Assignment> moves;
    for (int64_t done = 0; done < count; done += lanes_) {
      const Dim i = first + done + Var::index(std::min<int64_t>(count - done, lanes_), lanes_);
      moves.push_back({copy_.stored({i}), weights_.stored({channel / channels_ * size + i})});
    }
    return moves.empty() ? Stmts{} : Stmts{write(std::move(moves))};
  };
  const int64_t step = loads_per_trip * lanes_;
  Stmts stmts = loop(0, size / step, [&](const Dim& trip) { return part(trip * step, step); });
  append(stmts, part(size / step * step, size % step));
  return stmts;
}

Expr StagedPanel::reading_copy(const Expr& value) const {
  return Rewriter([&](const Expr& x) {
    if (!x.is(Op::load) || tensor_of(x) != weights_) return x;
    return copy_.stored({position_of(x) - lane_ / channels_ * copy_.size()});
  })(value);
}

}  // namespace kpack
