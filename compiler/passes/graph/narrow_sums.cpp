#include "compiler/passes/graph/narrow_sums.h"

#include "compiler/ir/rewrite.h"
#include "compiler/passes/analysis/sum_bounds.h"
#include "compiler/passes/analysis/sum_of_products.h"

namespace kpack {
namespace {

/// A piece of a loop is a multiple of any dot product's depth.
constexpr int64_t piece_multiple = 16;
/// This many terms fit an int32, whatever they are.
constexpr int64_t safe_terms = INT32_MAX / (32768 * 128) / piece_multiple * piece_multiple;

std::optional<SumOfProducts> wide_sum_in(const Expr& sum) {
  const auto widens = [](const Expr& x, DType type) {
    return x.is(Op::cast) && x[0].is(Op::load) && x[0].dtype() == type;
  };
  const std::optional<SumOfProducts> wide = SumOfProducts::match(sum);
  if (!wide || sum.dtype() != DType::int64 || !widens(wide->inputs, DType::int16) ||
      !widens(wide->weights, DType::int8) || !wide->weights[0]->tensor->is_constant ||
      !volume(extents_of(wide->loops)).is_constant())
    return std::nullopt;
  return SumOfProducts{wide->loops, wide->covered, wide->inputs[0], wide->weights[0]};
}

bool fits_int32(const SumOfProducts& sum) {
  return volume(extents_of(sum.loops)).constant() <= safe_terms ||
         largest_sum(sum.weights, sum.loops, DType::int16).value_or(INT64_MAX) <= INT32_MAX;
}

/// Cuts the only loop into pieces, and gives the variable that counts them. A last piece that would
/// run past the end starts earlier, and has zero weights for what it shares with the one before.
Var cut_into_pieces(SumOfProducts& sum, const Origin& origin) {
  const Var whole = sum.loops[0];
  const int64_t terms = whole.extent().constant();
  const int64_t length = round_up(ceil_ratio(terms, ceil_ratio(terms, safe_terms)), piece_multiple);
  const Var piece = Var::index(ceil_ratio(terms, length));
  const Var term = Var::index(length);
  const Dim position = min(piece * length, terms - length) + term;
  const Expr weight = when(position >= piece * length, substitute(sum.weights, whole, position), 0);
  sum = {{term},
         substitute(sum.covered, whole, position),
         substitute(sum.inputs, whole, position),
         compute_over(weight->vars.list(), weight, origin).stored(join(weight->vars.list()))};
  return piece;
}

Expr narrowed(SumOfProducts sum, const Origin& origin) {
  std::vector<Var> wide_loops;
  while (!fits_int32(sum)) {
    if (sum.loops.size() == 1) {
      wide_loops.push_back(cut_into_pieces(sum, origin));
    } else {
      wide_loops.push_back(sum.loops.front());
      sum.loops.erase(sum.loops.begin());
    }
  }
  const Expr piece = sum.sum_of(cast(DType::int32, sum.inputs) * cast(DType::int32, sum.weights));
  return reduce(Op::add, wide_loops, cast(DType::int64, piece));
}

}  // namespace

Graph narrow_sums(Graph graph) {
  return rewrite_bodies(std::move(graph), [](const Tensor& tensor, const Compute& compute) {
    if (!compute.body->has_reduce || tensor->is_constant) return compute.body;
    return Rewriter([&](const Expr& x) {
      const std::optional<SumOfProducts> sum = wide_sum_in(x);
      return sum ? narrowed(*sum, tensor->origin) : x;
    })(compute.body);
  });
}

}  // namespace kpack
