// The operators and functions of the op language, on single values.
#pragma once

#include "compiler/ir/expr.h"

namespace kpack::kop {

bool is_function(const std::string& name);

/// Brings two values to one type: a float wins over an integer, and the wider over the narrower.
/// A literal or a dim takes the type of what it meets.
void promote(Expr& a, Expr& b);

/// Gives a literal that nothing has typed the type float32.
Expr settled(const Expr& x);

/// Throws an Error if the arguments do not suit it.
Expr apply_function(const std::string& name, std::vector<Expr> arguments);

}  // namespace kpack::kop
