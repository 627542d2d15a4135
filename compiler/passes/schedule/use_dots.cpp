#include "compiler/passes/schedule/use_dots.h"

#include <algorithm>

#include "compiler/ir/rewrite.h"
#include "compiler/ir/word_dot.h"
#include "compiler/passes/analysis/accesses.h"
#include "compiler/passes/analysis/sum_of_products.h"

namespace kpack {
namespace {

/// Windows are worth copying out if this many vectors of channels then read each.
constexpr int64_t least_vectors_to_gather = 8;
constexpr int64_t max_small_code = 15;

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

/// If the innermost loop runs over the four bytes of a word of codes, a word dot does that loop.
std::optional<Expr> in_word_dots(const Expr& sum, const Nest& nest, const Target& target) {
  std::optional<SumOfProducts> product = SumOfProducts::match(sum);
  if (!product || sum.dtype() != DType::int32 || !product->covered.is_value(1) ||
      !product->inputs.is(Op::cast) || !product->weights.is(Op::cast))
    return std::nullopt;
  const Expr inputs = product->inputs[0];
  const Expr code = product->weights[0];
  const Var byte = product->loops.back();
  if (!inputs.is(Op::load) || inputs.dtype() != DType::int8 || byte.extent() != word_dot_depth ||
      stride_of(position_of(inputs), byte) != Dim(1) || code.dtype() != DType::uint32 ||
      !code.is(Op::bit_and) || !code[0].is(Op::shift_right) || !code[1].is(Op::literal) ||
      !channel_of(nest, inputs, code))
    return std::nullopt;
  const Expr count = code[0][1];
  const int64_t mask = code[1]->value.integer;
  if (code[0][0].mentions(byte) || !count.is(Op::cast) || !count[0].is(Op::index) ||
      stride_of(count[0]->dims[0], byte) != Dim(8) || mask < 1 || mask > UINT8_MAX)
    return std::nullopt;

  product->loops.pop_back();
  const Expr first = substitute(inputs, byte, 0);
  const Expr word = substitute(code[0], byte, 0);
  // Only an instruction that has one unsigned side is exact on whole bytes. Others take halves.
  if (mask <= max_small_code || target.dot.input_types == std::vector{DType::uint8})
    return product->sum_of(word_dot(first, word, mask));
  return product->sum_of(word_dot(first, word, mask & max_small_code)) +
         product->sum_of(word_dot(first, word >> 4, mask >> 4)) * (max_small_code + 1);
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
  if (sums.size() == 2 && !is_conditional) {
    if (const std::optional<Expr> dots = in_word_dots(sums[1], nest, target))
      return Rewriter().replace(sums[1], *dots)(nest.value);
  }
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
