#include "compiler/passes/schedule/pair_channels.h"

#include "compiler/ir/evaluate.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/analysis/sum_bounds.h"
#include "compiler/passes/schedule/use_dots.h"

namespace kpack {
namespace {

/// A shorter sum saves less than it takes to part the two.
constexpr int64_t least_steps = 3;
constexpr int64_t largest_high_sum = (1 << 23) - 1;

/// Absent if a pair does not fit an int16, which takes a weight of -128.
std::optional<Tensor> paired(const Tensor& packed, int64_t depth) {
  const Array bytes = evaluate(packed);
  const Array pairs(DType::int16, {bytes.size() / 2});
  for (int64_t i = 0; i < pairs.size(); ++i) {
    const int64_t first = i / depth * 2 * depth + in_widened_order(i % depth).constant();
    const int64_t pair = bytes.at(first).integer + 256 * bytes.at(first + depth).integer;
    if (pair < INT16_MIN) return std::nullopt;
    pairs.set(i, {pair});
  }
  // Unlike a plain constant's, a load of this stays a load at a known position.
  const Var position = Var::index(pairs.size());
  return compute_over({position}, constant(pairs).stored({position}), packed->origin);
}

}  // namespace

Expr pair_channels(const Nest& nest, const Schedule& schedule, const Target& target) {
  if (!target.dot.widens_alternate_bytes || schedule.panel() % 2 != 0) return nest.value;
  const Workload work(nest);
  if (!work.dot.defined() || size_of(work.dot[0].dtype()) > 1 || size_of(work.dot[1].dtype()) > 1)
    return nest.value;
  const Expr& sum = work.reductions[0];
  if (!sum.is(Op::reduce) || estimate(volume(extents_of(sum->bound))) < least_steps)
    return nest.value;

  const Var& channel = nest.axes[*schedule.lane_axis];
  const int64_t depth = work.dot->value.integer;
  const Tensor packed = tensor_of(work.dot[1]);
  const Dim position = position_of(work.dot[1]);
  std::vector<Var> terms = sum->bound;
  const Expr weight = packed.stored({position + terms.emplace_back(Var::index(depth))});
  if (largest_sum(weight, terms, work.dot[0].dtype()).value_or(INT64_MAX) > largest_high_sum)
    return nest.value;
  const std::optional<Tensor> pairs = paired(packed, depth);
  if (!pairs) return nest.value;

  const Expr both = pairs->stored({(position - channel % 2 * depth) / 2});
  const auto sum_with = [&](const Expr& weights) {
    return Rewriter().replace(work.dot, dot(work.dot[0], weights, depth))(sum);
  };
  const Expr low = sum_with(cast(DType::int8, both));
  const Expr high = (sum_with(both) - low) >> 8;
  return Rewriter().replace(sum, when(channel % 2 >= 1, high, low))(nest.value);
}

}  // namespace kpack
