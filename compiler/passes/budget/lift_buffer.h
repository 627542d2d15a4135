#pragma once

#include "compiler/passes/plan/plan.h"
#include "compiler/targets/target.h"

namespace kpack {

/// A result that overlaps its operand starts below it, so layer after layer would sink through the
/// arena. This has a buffer made in one place and then moved up to another, which may overlap the
/// first. It must have a fixed size and one writer. With no target, the kernel stays empty.
void lift_buffer(Plan& plan, size_t buffer, const Target* target);

}  // namespace kpack
