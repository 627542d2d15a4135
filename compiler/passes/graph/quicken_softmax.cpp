// The quicker exp gives 0 for a result below the normal numbers. That is harmless just where the
// result is only added to 1 or more, or divided by such a sum. A sum of `exp(x - max(x))` is one,
// if it runs over the same elements as the maximum.
#include "compiler/passes/graph/quicken_softmax.h"

#include <set>

#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

/// Looks through a load at what was stored.
Expr source_of(const Expr& x) {
  const auto* stored = x.is(Op::load) ? tensor_of(x).as<Compute>() : nullptr;
  return stored != nullptr && x->dims.size() == stored->axes.size() ? element_of(*stored, x->dims)
                                                                    : x;
}

bool is_softmax_sum(const Expr& sum) {
  if (!sum.is(Op::reduce) || sum->combiner != Op::add) return false;
  const Expr term = source_of(sum[0]);
  if ((!term.is(Op::exp) && !term.is(Op::exp_normal)) || !term[0].is(Op::subtract)) return false;
  const Expr peak = source_of(term[0][1]);
  return peak.is(Op::reduce) && peak->combiner == Op::maximum &&
         mentioned(sum->bound, peak).empty() && extents_of(peak->bound) == extents_of(sum->bound) &&
         Rewriter().replace(peak->bound, join(sum->bound))(peak[0]).same_as(term[0][0]);
}

bool is_softmax_quotient(const Expr& x) {
  return x.is(Op::divide) && !x[0].is(Op::literal) && is_softmax_sum(source_of(x[1]));
}

/// The stored terms of such sums, if nothing else is done with them but to divide them by one.
std::set<Tensor> softmax_terms(const Graph& graph) {
  const std::vector<Tensor> roots = roots_of(graph);
  std::set<Tensor> terms;
  std::set<Tensor> exact(roots.begin(), roots.end());
  for (const Tensor& tensor : tensors_of(graph)) {
    const auto* compute = tensor.as<Compute>();
    if (compute == nullptr || compute->body.is(Op::load))
      exact.insert(tensor->operands.begin(), tensor->operands.end());
    if (compute == nullptr) continue;
    visit(compute->body, [&](const Expr& x) {
      for (size_t i = 0; i < x->operands.size(); ++i) {
        if (!x[i].is(Op::load) || (i == 0 && is_softmax_quotient(x))) continue;
        (is_softmax_sum(x) ? terms : exact).insert(tensor_of(x[i]));
      }
    });
  }
  std::erase_if(terms, [&](const Tensor& term) { return exact.contains(term); });
  return terms;
}

Expr quicken(const Expr& x) {
  if (is_softmax_sum(x) && x[0].is(Op::exp)) return reduce(Op::add, x->bound, exp_normal(x[0][0]));
  return is_softmax_quotient(x) ? x[0] * (1 / x[1]) : x;
}

}  // namespace

Graph quicken_softmax(Graph graph) {
  const std::set<Tensor> terms = softmax_terms(graph);
  return rewrite_graph(std::move(graph), [&](const Tensor& old, const Tensor& now) {
    const auto* compute = now.as<Compute>();
    if (compute == nullptr) return now;
    return with_body(
        now, terms.contains(old) ? exp_normal(compute->body[0]) : Rewriter(quicken)(compute->body));
  });
}

}  // namespace kpack
