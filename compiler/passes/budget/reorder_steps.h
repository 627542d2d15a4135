#pragma once

#include "compiler/passes/budget/steps.h"

namespace kpack {

/// An order of the steps in which fewer bytes are alive at once. Where two branches meet, the one
/// that needs more on its way should mostly run first, before the other's result takes up room.
std::vector<size_t> reorder_steps(const Steps& steps);

}  // namespace kpack
