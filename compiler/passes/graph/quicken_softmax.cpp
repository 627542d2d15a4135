#include "compiler/passes/graph/quicken_softmax.h"

#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

/// Looks through a load at what was stored.
Expr source_of(const Expr& x) {
  const auto* stored = x.is(Op::load) ? tensor_of(x).as<Compute>() : nullptr;
  return stored != nullptr ? stored->body : x;
}

bool is_reduced_by(Op combiner, const Expr& x) {
  return source_of(x).is(Op::reduce) && source_of(x)->combiner == combiner;
}

Expr quicken(const Expr& x) {
  if (x.is(Op::exp) && x[0].is(Op::subtract) && is_reduced_by(Op::maximum, x[0][1]))
    return exp_normal(x[0]);
  if (x.is(Op::divide) && !x[0].is(Op::literal) && is_reduced_by(Op::add, x[1]) &&
      source_of(source_of(x[1])[0]).is(Op::exp_normal))
    return x[0] * (1 / x[1]);
  return x;
}

}  // namespace

Graph quicken_softmax(Graph graph) {
  return rewrite_bodies(std::move(graph), [](const Tensor&, const Compute& compute) {
    return Rewriter(quicken)(compute.body);
  });
}

}  // namespace kpack
