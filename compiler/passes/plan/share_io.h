#pragma once

#include "compiler/passes/plan/plan.h"
#include "compiler/targets/target.h"

namespace kpack {

/// Moves the inputs and outputs into the arena, so that other tensors use their memory before and
/// after. The plan starts by copying the inputs in, and ends by copying the outputs out. A caller
/// that binds them to those very places needs no other buffers, and nothing is then copied.
Plan share_io(Plan plan, const Target& target);

}  // namespace kpack
