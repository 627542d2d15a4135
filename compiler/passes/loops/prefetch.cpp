#include "compiler/passes/loops/prefetch.h"

#include <algorithm>

#include "compiler/ir/rewrite.h"
#include "compiler/targets/target.h"

namespace kpack {
namespace {

/// Where the rows are symbolic, one tile may be all of them, but seldom with fewer than this.
constexpr int64_t least_symbolic_rows = 3;

/// About the share's part of `dim`, with no division left in a loop.
Dim part_of(const Dim& dim, const RowShare& share) {
  Dim part = Dim(dim.constant() * share.count) / share.total;
  for (const Term& term : dim.terms())
    part = part +
           Dim({{1, term.factors}}, 0) * ceil_divide(term.coefficient * share.count, share.total);
  return part;
}

bool has_loop(const Stmts& stmts) {
  return std::ranges::any_of(
      stmts, [](const Stmt& stmt) { return stmt.kind == Stmt::Kind::loop || has_loop(stmt.body); });
}

/// Gives the body of each innermost loop, and its counter. A tile with no loop is one such body.
void for_each_trip(Stmts& tile, const std::function<void(Stmts&, const Dim&)>& action,
                   const Dim& trip = 0) {
  if (!has_loop(tile)) return action(tile, trip);
  for (Stmt& stmt : tile) {
    if (stmt.kind == Stmt::Kind::loop)
      for_each_trip(stmt.body, action, stmt.var);
    else if (has_loop(stmt.body))
      for_each_trip(stmt.body, action);
  }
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

Stmts prefetch_lines(const std::vector<Expr>& loads, const Dim& ahead) {
  Stmts stmts;
  FingerprintSet lines;
  for (const Expr& load : loads) {
    const Var lane = lane_of(load->vars);
    const Dim first = lane ? substitute(position_of(load), lane, 0) : position_of(load);
    const int64_t offset = first.constant() * size_of(load.dtype()) / cache_line;
    if (lines.insert((first - first.constant() + offset).fingerprint()).second)
      stmts.push_back(prefetch(tensor_of(load).stored({first + ahead})));
  }
  return stmts;
}

Stmts prefetch_square(const Expr& load, const Var& a, const Var& b, const RowShare& rows) {
  const Dim position = position_of(load);
  if (position.reads_data() || !position.mentions(a) || !position.mentions(b)) return {};
  const auto [across, along] = stride_of(position, a) == Dim(1) ? std::pair(b, a) : std::pair(a, b);
  Stmts stmts;
  for (int64_t row = 0; row < rows.count; ++row) {
    for (int64_t i = 0; i < rows.total.constant(); i += cache_line / size_of(load.dtype())) {
      const Dim start = Rewriter().replace(across, rows.first + row).replace(along, i)(position);
      stmts.push_back(prefetch(tensor_of(load).stored({start})));
    }
  }
  return stmts;
}

void prefetch_ahead(Stmts& tile, const Tensor& tensor, int64_t elements) {
  for (Stmt& stmt : tile) {
    if (stmt.kind != Stmt::Kind::loop || has_loop(stmt.body)) {
      prefetch_ahead(stmt.body, tensor, elements);
      continue;
    }
    std::vector<Expr> loads;
    visit(stmt.body, [&](const Expr& x) {
      if (x.is(Op::load) && tensor_of(x) == tensor) loads.push_back(x);
    });
    append(stmt.body, prefetch_lines(loads, elements));
  }
}

void prefetch_in_step(Stmts& tile, const Tensor& read, const Expr& fetched, const Var& step,
                      const Dim& before, int64_t all) {
  const RowShare pace{0, step.extent().constant(), all};
  for_each_trip(tile, [&](Stmts& body, const Dim& trip) {
    int64_t each_trip = 0;
    visit(body, [&](const Expr& x) {
      if (x.is(Op::load) && tensor_of(x) == read && lane_of(x->vars))
        each_trip += lane_of(x->vars)->lanes;
    });
    const Dim first = part_of(before + each_trip * trip, pace);
    const int64_t line = cache_line / size_of(fetched.dtype());
    for (int64_t offset = 0; offset * all < each_trip * pace.count; offset += line)
      body.push_back(prefetch(substitute(fetched, step, first + offset)));
  });
}

void prefetch_next_rows(Stmts& tile, const Tensor& inputs, int64_t rows, int64_t row_elements) {
  for (Stmt& loop : tile) {
    if (loop.kind != Stmt::Kind::loop || has_loop(loop.body)) continue;
    Expr first;
    visit(loop.body, [&](const Expr& x) {
      if (!first.defined() && x.is(Op::load) && tensor_of(x) == inputs) first = x;
    });
    const Dim step = first.defined() ? stride_of(position_of(first), loop.var).value_or(0) : 0;
    if (step == 0) continue;
    const Dim ahead = rows * row_elements + (rows - 1) * step * loop.var;
    loop.body.push_back(prefetch(inputs.stored({position_of(first) + ahead})));
  }
}

void prefetch_next_panel(Stmts& tile, int64_t panel_elements, int64_t streams,
                         const RowShare& share) {
  // It may be the only row, and then streams its weights, which the processor foresees by itself.
  if (share.count == 1 && !share.total.is_constant()) return;
  for (Stmt& stmt : tile) {
    if (stmt.kind != Stmt::Kind::loop || has_loop(stmt.body)) {
      prefetch_next_panel(stmt.body, panel_elements, streams, share);
      continue;
    }
    const Expr weights = first_weights(stmt);
    if (!weights.defined()) continue;
    const Dim position = substitute(position_of(weights), lane_of(weights->vars), 0);
    const Dim panel = position / panel_elements * panel_elements;
    const Dim ahead = panel + panel_elements +
                      share.first % share.total * (panel_elements / share.total) +
                      part_of((position - panel) * streams, share);
    const int64_t rows = share.total.is_constant() ? share.total.constant()
                                                   : std::max(share.count, least_symbolic_rows);
    const int64_t step =
        estimate(stride_of(position, stmt.var).value_or(0)) * streams * share.count / rows;
    const int64_t line = cache_line / size_of(weights.dtype());
    for (int64_t offset = 0; offset < std::max<int64_t>(step, 1); offset += line)
      stmt.body.push_back(prefetch(tensor_of(weights).stored({ahead + offset})));
  }
}

}  // namespace kpack
