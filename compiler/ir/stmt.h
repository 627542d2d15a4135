// Loop nests. Sequential ops are written in them, and every kernel is lowered to them.
#pragma once

#include "compiler/ir/expr.h"

namespace kpack {

struct Assignment {
  Expr target;  ///< A load, which names the element.
  Expr value;
};

struct Stmt;
using Block = std::vector<Stmt>;

struct Stmt {
  enum class Kind : uint8_t {
    write,     ///< Assignments in order. They share subexpressions, so none may read an earlier
               ///< target.
    loop,      ///< `body` for each `var` in [begin, end).
    branch,    ///< `body` if `condition`.
    repeat,    ///< `body` while `condition`.
    prefetch,  ///< Starts to bring in what the load `condition` names. It need not be in range.
  };

  Kind kind = Kind::write;
  std::vector<Assignment> assignments;
  /// It writes whole lines, if its tensor starts on one, and they need not stay in the cache.
  bool bypasses_cache = false;
  Var var;
  Dim begin;
  Dim end;
  Expr condition;
  Block body;
};

Stmt write(std::vector<Assignment> assignments);

/// Runs `body` over [begin, end). A single pass needs no loop, and gets a plain index. `most` may
/// state a tighter limit on the index than `end` shows.
Block loop(const Dim& begin, const Dim& end, const std::function<Block(const Dim&)>& body,
           const std::optional<Dim>& most = std::nullopt);
Block branch(const Expr& condition, Block body);
Stmt repeat(const Expr& condition, Block body);
Stmt prefetch(const Expr& load);

void append(Block& block, Block more);

}  // namespace kpack
