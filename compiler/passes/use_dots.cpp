#include "compiler/passes/use_dots.h"

#include <algorithm>

#include "compiler/ir/rewrite.h"
#include "compiler/passes/accesses.h"

namespace kpack {
namespace {

bool is_widened_load(const Expr& x) {
  return x.is(Op::cast) && x.dtype() == DType::int32 && x[0].is(Op::load);
}

/// The depth that covers `extent` in the fewest steps, or 0 if all are too deep.
int64_t depth_for(const Dim& extent, const Dot& instruction) {
  const auto fits = std::ranges::find_if(instruction.depths, [&](int depth) {
    return extent.is_constant() && depth <= extent.constant();
  });
  return fits != instruction.depths.end() ? *fits : 0;
}

/// A last group that would run past the end starts earlier instead, and has zero weights for the
/// elements that it shares with the group before.
Expr in_groups(const Nest& nest, const Expr& sum, const Expr& inputs, const Expr& weights,
               int64_t depth) {
  std::vector<Var> loops = sum->bound;
  const Var along = loops.back();
  const Var group = loops.back() = Var::index(ceil_divide(along.extent(), depth));
  const Var member = Var::index(depth);
  const Dim start = min(group * depth, along.extent() - depth);

  std::vector<Var> axes;
  Shape shape;
  const Expr weight =
      when(start + member >= group * depth, substitute(weights, along, start + member), 0);
  for (const auto& vars : {nest.axes, loops, {member}}) {
    for (const Var& var : vars) {
      if (!weight.mentions(var)) continue;
      axes.push_back(var);
      shape.push_back(var.extent());
    }
  }
  const Tensor grouped =
      make_tensor(DType::int8, shape, Compute{axes, weight}, {}, weights->tensor->origin);
  const Expr term =
      dot(substitute(inputs, along, start),
          grouped.stored({flatten({axes.begin(), axes.end()}, shape) - member}), depth);
  return reduce(Op::add, loops, sum[0].is(Op::when) ? when(sum[0][0], term, 0) : term);
}

}  // namespace

Var channel_of(const Nest& nest, const Expr& inputs, const Expr& weights) {
  Var channel;
  for (const Var& axis : nest.axes) {
    if (weights.mentions(axis) && !inputs.mentions(axis)) channel = axis;
  }
  return channel;
}

Expr use_dots(const Nest& nest, const Dot& instruction) {
  const std::vector<Expr> sums = find_all(nest.value, Op::reduce);
  // A dot has no mask for its lanes.
  if (sums.size() != 1 || sums[0]->combiner != Op::add ||
      std::ranges::any_of(find_all(nest.value, Op::when),
                          [](const Expr& x) { return x->has_reduce; }))
    return nest.value;
  const Expr& sum = sums[0];
  const bool is_padded = sum[0].is(Op::when) && sum[0][2].is_value(0);
  const Expr& product = is_padded ? sum[0][1] : sum[0];
  if (!product.is(Op::multiply) || !is_widened_load(product[0]) || !is_widened_load(product[1]))
    return nest.value;

  const Expr& inputs = product[0][0];
  const Expr& weights = product[1][0];
  const Var& along = sum->bound.back();
  const Var channel = channel_of(nest, inputs, weights);
  const int64_t depth = depth_for(along.extent(), instruction);
  const bool has_types = weights.dtype() == DType::int8 && weights->tensor->is_constant &&
                         !inputs->tensor->is_constant &&
                         std::ranges::count(instruction.input_types, inputs.dtype()) > 0;
  const bool has_shape = channel && depth > 0 && weights.mentions(along) &&
                         stride_of(position_of(inputs), along) == Dim(1) &&
                         can_pack({weights, position_of(weights), sum->bound}, nest) &&
                         inside(position_of(weights), tensor_of(weights).size()).is_value(1);
  const bool cuts_groups =
      is_padded && (sum[0][0].mentions(along) || (channel && sum[0][0].mentions(channel)));
  if (!has_types || !has_shape || cuts_groups) return nest.value;
  return Rewriter().replace(sum, in_groups(nest, sum, inputs, weights, depth))(nest.value);
}

}  // namespace kpack
