#pragma once

#include "compiler/ir/stmt.h"
#include "compiler/targets/target.h"

namespace kpack {

/// Runs an innermost loop of a Procedure a vector at a time, if each trip has elements of its own
/// in all that the loop writes: the rows of a scatter, or the columns of a scan.
Stmts vectorise_loops(const Stmts& stmts, const Target& target);

}  // namespace kpack
