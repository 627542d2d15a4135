#pragma once

#include "compiler/passes/plan/dim_program.h"
#include "compiler/passes/plan/place_tenants.h"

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
  std::vector<std::vector<size_t>> peaks;  ///< By region, the buffers alive when the most is.
  std::vector<Epoch> epochs;
  /// Where each region starts, and then where the last one ends. Dims are at their upper ends.
  std::vector<int64_t> borders = {0};
};

/// Gives each buffer in the arena an offset, so that two overlap only if no order of tasks that
/// the events allow has both alive. With symbolic sizes it fixes only which buffer lies above
/// which, and the dim program stacks them for the actual sizes. The buffers of a later epoch lie
/// above those of earlier ones, which therefore never move. Each region is planned by itself, and
/// lies above the one before.
Arena plan_arena(const Plan& plan, schema::Space space, DimProgram& program);

/// The buffers of a space that are ever alive, in the order of their births.
std::vector<Tenant> find_tenants(const Plan& plan, schema::Space space);

/// The arena that some of those would take by themselves. `plan_arena` needs no more.
int64_t bytes_for(std::vector<Tenant> tenants, bool searches);

/// The bytes that a buffer takes up in an arena, for the present input shapes.
Dim room_for(const Buffer& buffer);

/// The most that the arena of a plan with one epoch would take.
int64_t arena_bytes_of(const Plan& plan);

}  // namespace kpack
