#include "compiler/ir/stmt.h"

#include <algorithm>

namespace kpack {

Stmt write(std::vector<Assignment> assignments) {
  Stmt stmt;
  stmt.assignments = std::move(assignments);
  return stmt;
}

Stmts loop(const Dim& begin, const Dim& end, const std::function<Stmts(const Dim&)>& body,
           const std::optional<Dim>& most) {
  // Data may change under the loop, so bounds that read it prove nothing.
  const bool known = !begin.reads_data() && !end.reads_data();
  if (known && proves(begin - end)) return {};
  const Dim last = most ? min(end - 1, *most) : end - 1;
  if (known && proves(begin - last)) return branch(begin < end, body(begin));
  Stmt stmt;
  stmt.kind = Stmt::Kind::loop;
  stmt.var = known ? Var(Atom::Kind::index, "", begin, last)
                   : Var(Atom::Kind::index, "", -Interval::infinity, Interval::infinity);
  stmt.begin = begin;
  stmt.end = end;
  stmt.body = body(stmt.var);
  Stmts stmts;
  if (!stmt.body.empty()) stmts.push_back(std::move(stmt));
  return stmts;
}

Stmts branch(const Expr& condition, Stmts body) {
  if (condition.is_value(1) || body.empty()) return body;
  Stmts stmts;
  if (condition.is_value(0)) return stmts;
  stmts.push_back(repeat(condition, std::move(body)));
  stmts.back().kind = Stmt::Kind::branch;
  return stmts;
}

Stmt repeat(const Expr& condition, Stmts body) {
  Stmt stmt;
  stmt.kind = Stmt::Kind::repeat;
  stmt.condition = condition;
  stmt.body = std::move(body);
  return stmt;
}

Stmt prefetch(const Expr& load) {
  Stmt stmt;
  stmt.kind = Stmt::Kind::prefetch;
  stmt.fetched = load;
  return stmt;
}

void append(Stmts& stmts, Stmts more) { std::ranges::move(more, std::back_inserter(stmts)); }

}  // namespace kpack
