#include "compiler/passes/graph/fold_scales.h"

#include <cmath>

#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

/// `x * factor`, if that takes no more work for each sum than `x` does. The factor is positive.
std::optional<Expr> scaled(const Expr& x, const Expr& factor) {
  if (!x->has_reduce || x->operands.size() != 2 || x[1]->has_reduce) return std::nullopt;
  if (x.is(Op::rescale)) return x[0] * (x[1] * factor);
  if (!x.is(Op::add) && !x.is(Op::minimum) && !x.is(Op::maximum) && !x.is(Op::multiply))
    return std::nullopt;
  const std::optional<Expr> sum = scaled(x[0], factor);
  return sum ? std::optional(binary(x->op, *sum, x.is(Op::multiply) ? x[1] : x[1] * factor))
             : std::nullopt;
}

Expr fold(const Expr& x) {
  if (!x.is(Op::round) || !x[0].is(Op::divide) || !x[0][1].is(Op::literal)) return x;
  const Expr factor = 1 / x[0][1];
  const auto steps = std::isnormal(factor->value.real) && factor->value.real > 0
                         ? scaled(x[0][0], factor)
                         : std::nullopt;
  return steps ? round(*steps) : x;
}

}  // namespace

Graph fold_scales(Graph graph) {
  return rewrite_bodies(std::move(graph), [](const Tensor&, const Compute& compute) {
    const Expr folded = compute.body->has_reduce ? Rewriter(fold)(compute.body) : compute.body;
    return Rewriter([](const Expr& x) { return x.is(Op::rescale) ? x[0] * x[1] : x; })(folded);
  });
}

}  // namespace kpack
