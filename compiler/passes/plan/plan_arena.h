#pragma once

#include "compiler/passes/plan/dim_program.h"
#include "compiler/passes/plan/plan.h"

namespace kpack {

inline constexpr int64_t arena_alignment = 64;

struct Arena {
  std::vector<DimProgram::Value> offsets;  ///< By buffer; 0 for those in other spaces.
  DimProgram::Value bytes;
  std::vector<size_t> peak;  ///< The buffers alive when the most is.
};

/// Gives each buffer in the arena an offset, so that two overlap only if no order of tasks that
/// the events allow has both alive. With symbolic sizes it fixes only which buffer lies above
/// which, and the dim program stacks them for the actual sizes.
Arena plan_arena(const Plan& plan, schema::Space space, DimProgram& program);

}  // namespace kpack
