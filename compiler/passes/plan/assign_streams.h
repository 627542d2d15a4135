#pragma once

#include "compiler/passes/plan/plan.h"

namespace kpack {

/// Spreads the tasks of each phase over `count` streams, or over as many as pins name, and adds an
/// event wherever nothing else orders two tasks that touch one buffer.
Plan assign_streams(Plan plan, size_t count);

}  // namespace kpack
