#include "compiler/passes/schedule/use_dots.h"

#include <algorithm>

#include "compiler/ir/rewrite.h"
#include "compiler/passes/analysis/accesses.h"
#include "compiler/passes/analysis/sum_of_products.h"

namespace kpack {
namespace {

/// Windows are worth copying out if this many vectors of channels then read each.
constexpr int64_t least_vectors_to_gather = 8;

/// A sum of products of two narrow loads, without the casts that widen them.
std::optional<SumOfProducts> match(const Expr& sum) {
  const auto is_widened_load = [](const Expr& x) { return x.is(Op::cast) && x[0].is(Op::load); };
  const std::optional<SumOfProducts> wide = SumOfProducts::match(sum);
  if (!wide || sum.dtype() != DType::int32 || !is_widened_load(wide->inputs) ||
      !is_widened_load(wide->weights))
    return std::nullopt;
  return SumOfProducts{wide->loops, wide->covered, wide->inputs[0], wide->weights[0]};
}

/// The most products that one instruction can take from the innermost loop, or 0.
int64_t depth_for(const SumOfProducts& product, const DotProduct& instruction) {
  const Var& along = product.loops.back();
  if (!along.extent().is_constant() || stride_of(position_of(product.inputs), along) != Dim(1) ||
      product.covered.mentions(along) || !product.weights.mentions(along))
    return 0;
  const auto fits = std::ranges::find_if(
      instruction.depths, [&](int depth) { return depth <= along.extent().constant(); });
  return fits != instruction.depths.end() ? *fits : 0;
}

/// A layer with few input channels has no long run of inputs, until each window is copied into one.
SumOfProducts with_windows_gathered(const SumOfProducts& product, const Nest& nest) {
  const Shape extents = extents_of(product.loops);
  const Var tap = Var::index(volume(extents));
  Rewriter flat;
  flat.replace(product.loops, unflatten(tap, extents));
  const Expr windows =
      stored_over({nest.outer, nest.axes, product.loops}, when(product.covered, product.inputs, 0),
                  product.inputs->tensor->origin.noting("windows"));
  return {{tap}, literal(DType::boolean, 1), flat(windows), flat(product.weights)};
}

/// A last group that would run past the end starts earlier instead, and has zero weights for the
/// elements that it shares with the group before.
Expr in_groups(SumOfProducts product, const Nest& nest, int64_t depth) {
  const Var along = product.loops.back();
  const Var group = product.loops.back() = Var::index(ceil_divide(along.extent(), depth));
  const Var member = Var::index(depth);
  const Dim start = min(group * depth, along.extent() - depth);
  const Expr weight =
      when(start + member >= group * depth, substitute(product.weights, along, start + member), 0);
  const Expr grouped = stored_over({nest.outer, nest.axes, product.loops, {member}}, weight,
                                   product.weights->tensor->origin);
  const Expr term =
      dot(substitute(product.inputs, along, start), substitute(grouped, member, 0), depth);
  return product.sum_of(term);
}

}  // namespace

Var channel_of(const Nest& nest, const Expr& inputs, const Expr& weights) {
  Var channel;
  for (const Var& axis : nest.axes) {
    if (weights.mentions(axis) && !inputs.mentions(axis)) channel = axis;
  }
  return channel;
}

Expr use_dots(const Nest& nest, const Target& target) {
  const std::vector<Expr> sums = find_all(nest.value, Op::reduce);
  // A dot has no mask for its lanes, so it cannot be under a condition.
  const bool is_conditional = std::ranges::any_of(find_all(nest.value, Op::when),
                                                  [](const Expr& x) { return x->has_reduce; });
  std::optional<SumOfProducts> product =
      sums.size() == 1 && !is_conditional ? match(sums[0]) : std::nullopt;
  if (!product) return nest.value;

  const auto [loops, covered, inputs, weights] = *product;
  const Var channel = channel_of(nest, inputs, weights);
  const Access reads{weights, position_of(weights), loops};
  const bool has_types = (weights.dtype() == DType::int8 ||
                          (weights.dtype() == DType::int16 && inputs.dtype() == DType::int16)) &&
                         weights->tensor->is_constant && !inputs->tensor->is_constant &&
                         std::ranges::count(target.dot.input_types, inputs.dtype()) > 0;
  if (!has_types || !channel || covered.mentions(channel) || !can_pack(reads, nest) ||
      !inside(reads.position, tensor_of(weights).size()).is_value(1))
    return nest.value;

  // The copy is at most twice the size of the layer's output.
  const int64_t channels = estimate(channel.extent());
  if (depth_for(*product, target.dot) == 0 && !tensor_of(inputs).is_inside_kernel() &&
      reads.trips() <= 2 * channels && channels >= least_vectors_to_gather * target.lanes())
    product = with_windows_gathered(*product, nest);
  const int64_t depth = depth_for(*product, target.dot);
  if (depth == 0) return nest.value;
  return Rewriter().replace(sums[0], in_groups(*product, nest, depth))(nest.value);
}

}  // namespace kpack
