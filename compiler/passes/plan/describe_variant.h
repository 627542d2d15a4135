#pragma once

#include "compiler/codegen/backends.h"
#include "compiler/ir/entry.h"
#include "compiler/passes/analysis/stored_forms.h"
#include "compiler/passes/plan/plan.h"
#include "packer/constant_pool.h"
#include "packer/pack_writer.h"
#include "packer/support/error.h"

namespace kpack {

/// What the variants of a pack add to.
struct Pools {
  Backends& code;
  ConstantPool& constants;
  StoredForms& forms;
};

/// A record for the pack's index, which lacks only the places of its code.
struct UnlinkedVariant {
  schema::VariantT record;
  /// For each kernel of the record that has code: its back end, and its number there.
  std::map<size_t, std::pair<const Backend*, uint32_t>> functions;
};

/// The arena cannot be made as small as the user asks.
struct OverBudget : Error {
  OverBudget(int64_t least, const std::string& message) : Error("{}", message), least(least) {}

  int64_t least;
};

/// Turns a plan into its record: sizes become a dim program, buffers get addresses in the arena,
/// and weights and kernels join their pools.
UnlinkedVariant describe_variant(const Entry& entry, Plan plan, const Pools& pools,
                                 std::optional<int64_t> max_arena);

}  // namespace kpack
