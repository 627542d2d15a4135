#pragma once

#include "compiler/passes/plan/plan.h"
#include "compiler/targets/target.h"

namespace kpack {

/// Copies weights from flash to a region just before their kernel, if it would otherwise wait for
/// them again and again. They take only room that the tensors have left, and never that of the
/// slowest of several regions, which may be no faster than flash.
Plan stage_weights(Plan plan, const Target& target);

}  // namespace kpack
