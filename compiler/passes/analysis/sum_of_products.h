#pragma once

#include "compiler/ir/expr.h"

namespace kpack {

/// What a matrix product and every kind of convolution come to.
struct SumOfProducts {
  static std::optional<SumOfProducts> match(const Expr& x) {
    if (!x.is(Op::reduce) || x->combiner != Op::add) return std::nullopt;
    const bool is_padded = x[0].is(Op::when) && x[0][2].is_value(0);
    const Expr& term = is_padded ? x[0][1] : x[0];
    if (!term.is(Op::multiply)) return std::nullopt;
    return SumOfProducts{x->bound, is_padded ? x[0][0] : literal(DType::boolean, 1), term[0],
                         term[1]};
  }

  /// The same sum, of another term.
  Expr sum_of(const Expr& term) const { return reduce(Op::add, loops, when(covered, term, 0)); }

  std::vector<Var> loops;
  Expr covered;  ///< False in the padding.
  Expr inputs;
  Expr weights;
};

}  // namespace kpack
