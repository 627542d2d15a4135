#include "compiler/passes/prefetch.h"

#include <algorithm>

#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

constexpr int64_t cache_line = 64;

/// About `dim / count`, with no division left to do.
Dim shrunk(const Dim& dim, int64_t count) {
  std::vector<Term> terms = dim.terms();
  for (Term& term : terms) term.coefficient = ceil_divide(term.coefficient, count).constant();
  return {std::move(terms), dim.constant() / count};
}

bool has_loop(const Block& block) {
  return std::ranges::any_of(
      block, [](const Stmt& stmt) { return stmt.kind == Stmt::Kind::loop || has_loop(stmt.body); });
}

Expr first_weights(const Stmt& loop) {
  Expr found;
  visit(loop.body, [&](const Expr& x) {
    if (!found.defined() && x.is(Op::load) && x->tensor->is_constant && lane_of(x->vars) &&
        x.mentions(loop.var))
      found = x;
  });
  return found;
}

}  // namespace

void prefetch_next_panel(Block& tile, int64_t panel_elements, const Dim& number, int64_t count) {
  for (Stmt& stmt : tile) {
    if (stmt.kind != Stmt::Kind::loop || has_loop(stmt.body)) {
      prefetch_next_panel(stmt.body, panel_elements, number, count);
      continue;
    }
    const Expr weights = first_weights(stmt);
    if (!weights.defined()) continue;
    const Dim position = substitute(position_of(weights), lane_of(weights->vars), 0);
    const Dim panel = position / panel_elements * panel_elements;
    const Dim ahead = panel + panel_elements + number % count * (panel_elements / count) +
                      shrunk(position - panel, count);
    const int64_t line = cache_line / size_of(weights.dtype());
    const int64_t step = estimate(stride_of(ahead, stmt.var).value_or(0));
    for (int64_t offset = 0; offset < step; offset += line)
      stmt.body.push_back(prefetch(tensor_of(weights).stored({ahead + offset})));
  }
}

}  // namespace kpack
