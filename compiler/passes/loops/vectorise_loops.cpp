#include "compiler/passes/loops/vectorise_loops.h"

#include <algorithm>

#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

/// By tensor. False if they do more than write, under conditions that all trips share.
bool find_targets(const Stmts& stmts, const Var& var, std::map<Tensor, Expr>& targets) {
  return std::ranges::all_of(stmts, [&](const Stmt& stmt) {
    if (stmt.kind == Stmt::Kind::branch)
      return !stmt.condition.mentions(var) && find_targets(stmt.body, var, targets);
    for (const auto& [target, value] : stmt.assignments) {
      if (value->has_reduce || stride_of(position_of(target), var) != Dim(1)) return false;
      targets[tensor_of(target)] = target;
    }
    return stmt.kind == Stmt::Kind::write;
  });
}

/// 1 if its trips may depend on each other.
int lanes_for(const Stmt& loop, const Target& target) {
  std::map<Tensor, Expr> targets;
  bool is_independent = loop.kind == Stmt::Kind::loop && !loop.begin.reads_data() &&
                        !loop.end.reads_data() && find_targets(loop.body, loop.var, targets);
  if (!is_independent) return 1;
  int bytes = 1;
  visit(loop.body, [&](const Expr& x) {
    if (x.mentions(loop.var)) bytes = std::max(bytes, size_of(x.dtype()));
    const auto written = x.is(Op::load) ? targets.find(tensor_of(x)) : targets.end();
    if (written != targets.end() && !written->second.same_as(x)) is_independent = false;
  });
  const int lanes = target.vector_bytes / bytes;
  return is_independent && estimate(loop.end - loop.begin) >= lanes ? lanes : 1;
}

}  // namespace

Stmts vectorise_loops(const Stmts& stmts, const Target& target) {
  Stmts result;
  for (Stmt stmt : stmts) {
    if (const int lanes = lanes_for(stmt, target); lanes > 1) {
      const Dim vectors = max(stmt.end - stmt.begin, 0) / lanes;
      append(result, loop(0, vectors, [&](const Dim& i) {
               return substitute(stmt.body, stmt.var,
                                 stmt.begin + i * lanes + Var::index(lanes, lanes));
             }));
      stmt.begin = stmt.begin + vectors * lanes;
      if (stmt.begin == stmt.end) continue;
    } else {
      stmt.body = vectorise_loops(stmt.body, target);
    }
    result.push_back(std::move(stmt));
  }
  return result;
}

}  // namespace kpack
