#pragma once

#include "compiler/passes/analysis/accesses.h"
#include "compiler/passes/schedule/schedule.h"
#include "compiler/targets/target.h"

namespace kpack {

/// Weights are always packed, at compile time. A run-time operand is packed, by a kernel of its
/// own, if enough rows read it to pay for that.
std::vector<size_t> choose_packed_loads(const Nest& nest, const Workload& work,
                                        const Schedule& schedule, const Target& target);

/// Makes those loads read from copies that are laid out in reading order, a panel at a time.
Expr pack_operands(const Nest& nest, const Workload& work, const Schedule& schedule);

}  // namespace kpack
