#pragma once

#include "compiler/passes/schedule/schedule.h"

namespace kpack {

/// Makes the nest's reductions read their vectors from copies laid out in reading order, a panel
/// at a time. Weights are always packed, at compile time. A run-time operand is packed, by a
/// kernel of its own, if enough rows read it to pay for that.
Expr pack_operands(const Nest& nest, const Workload& work, const Schedule& plan,
                   const Target& target);

}  // namespace kpack
