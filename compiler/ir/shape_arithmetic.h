#pragma once

#include "compiler/ir/expr.h"

namespace kpack {

/// The Dim that an integer or a bool is, if it reads no data. Float arithmetic inside it keeps its
/// rounding. Guards that the result relies on go to the current Scope.
std::optional<Dim> symbolic_value(const Expr& x);

}  // namespace kpack
