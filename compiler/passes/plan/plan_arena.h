#pragma once

#include "compiler/passes/plan/dim_program.h"
#include "compiler/passes/plan/plan.h"

namespace kpack {

inline constexpr int64_t arena_alignment = 64;

/// What is worked out when a later epoch starts.
struct Epoch {
  std::vector<std::pair<DimProgram::Value, DimProgram::Value>> offsets;  ///< Variables and values.
  DimProgram::Value bytes = {{0, 0}};
};

struct Arena {
  std::vector<DimProgram::Value> offsets;  ///< By buffer; 0 for those in other spaces.
  DimProgram::Value bytes;                 ///< For the first epoch.
  std::vector<size_t> peak;                ///< The buffers alive when the most is.
  std::vector<Epoch> epochs;
};

/// Gives each buffer in the arena an offset, so that two overlap only if no order of tasks that
/// the events allow has both alive. With symbolic sizes it fixes only which buffer lies above
/// which, and the dim program stacks them for the actual sizes. The buffers of a later epoch lie
/// above those of earlier ones, which therefore never move.
Arena plan_arena(const Plan& plan, schema::Space space, DimProgram& program);

/// The bytes that a buffer takes up in an arena, for the present input shapes.
Dim room_for(const Buffer& buffer);

/// The most that the arena of a plan with one epoch would take.
int64_t arena_bytes_of(const Plan& plan);

}  // namespace kpack
