#pragma once

#include <algorithm>

#include "compiler/ir/rewrite.h"
#include "compiler/passes/chains/version.h"

namespace kpack {

/// Puts a band together from nests and the loops around them. Each nest is scheduled as any other.
class BandBuilder {
 public:
  BandBuilder(const Shape& counts, const Target& target)
      : target_(target), outer_(variables_over(counts)), run_{Index(counts.size()), counts, {}} {}

  /// Which band it is, along each of the counts.
  Index place() const { return join(outer_); }

  /// Adds `element = value` at every point of `axes`. `element` is a load.
  void set(const std::vector<Var>& axes, const Expr& element, const Expr& value,
           const std::vector<Lookahead>& lookaheads = {}) {
    const Nest nest{axes, position_of(element), cast(element.dtype(), value), outer_};
    for (ScheduledNest& piece : schedule_nests(nest, tensor_of(element), target_)) {
      piece.lookaheads = lookaheads;
      // One thread does it all, and its operands are small.
      for (Schedule::Loop& loop : piece.schedule.loops) loop.chunk = 0;
      for (TiledAxis& axis : piece.tiling.axes) axis.chunk = 0;
      run_.nests.push_back(std::move(piece));
    }
  }

  /// Starts a loop, in which the variable that it gives is from `low` to `high`. It lasts until the
  /// end of the band, or of the `scoped` call that it starts in.
  Var loop(const Dim& begin, const Dim& end, const Dim& low, const Dim& high) {
    const Var var(Atom::Kind::index, "", low, high);
    run_.loops.push_back({var, begin, end, run_.nests.size(), open});
    return var;
  }

  /// A variable for `value`, which can then be an extent, and has tighter bounds.
  Dim named(const Dim& value, const Dim& low, const Dim& high) {
    return value.is_constant() ? value : loop(value, value + 1, low, high);
  }

  void scoped(const std::function<void()>& body) {
    const size_t first = run_.loops.size();
    body();
    close_from(first);
  }

  Version finish(const Dim& condition, const Cost& cost) {
    close_from(0);
    return {condition, true, run_.counts, {run_}, cost};
  }

 private:
  static constexpr size_t open = SIZE_MAX;

  void close_from(size_t first) {
    for (size_t i = first; i < run_.loops.size(); ++i)
      run_.loops[i].last = std::min(run_.loops[i].last, run_.nests.size());
    std::erase_if(run_.loops, [](const BandLoop& loop) { return loop.first == loop.last; });
  }

  const Target& target_;
  std::vector<Var> outer_;
  BandRun run_;
};

}  // namespace kpack
