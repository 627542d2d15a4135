// Loop nests. Sequential ops are written in them, and every kernel is lowered to them.
#pragma once

#include "compiler/ir/expr.h"

namespace kpack {

struct Assignment {
  Expr target;  ///< A load, which names the element.
  Expr value;
};

struct Stmt;
using Stmts = std::vector<Stmt>;

struct Stmt {
  enum class Kind : uint8_t {
    write,     ///< Assignments in order. They share subexpressions, so none may read an earlier
               ///< target.
    loop,      ///< `body` for each `var` in [begin, end).
    branch,    ///< `body` if `condition`.
    repeat,    ///< `body` while `condition`.
    prefetch,  ///< Starts to bring in what the load `fetched` names. It need not be in range.
  };

  Kind kind = Kind::write;
  std::vector<Assignment> assignments;
  /// It writes whole lines, if its tensor starts on one, and they need not stay in the cache.
  bool bypasses_cache = false;
  Var var;
  Dim begin;
  Dim end;
  Expr condition;
  Expr fetched;
  Stmts body;
};

Stmt write(std::vector<Assignment> assignments);

/// Runs `body` over [begin, end). A single pass needs no loop, and gets a plain index. `most` may
/// state a tighter limit on the index than `end` shows.
Stmts loop(const Dim& begin, const Dim& end, const std::function<Stmts(const Dim&)>& body,
           const std::optional<Dim>& most = std::nullopt);
Stmts branch(const Expr& condition, Stmts body);
Stmt repeat(const Expr& condition, Stmts body);
Stmt prefetch(const Expr& load);

void append(Stmts& stmts, Stmts more);

}  // namespace kpack
