#pragma once

#include "compiler/codegen/code_pool.h"
#include "compiler/ir/entry.h"
#include "compiler/passes/plan/plan.h"
#include "packer/constant_pool.h"
#include "packer/pack_writer.h"

namespace kpack {

/// What the variants of a pack add to.
struct Pools {
  CodePool& code;
  ConstantPool& constants;
  PackWriter& pack;
};

/// A record for the pack's index, which lacks only the places of its code.
struct UnlinkedVariant {
  schema::VariantT record;
  std::map<size_t, uint32_t>
      functions;  ///< For each CPU kernel of the record, its number in the pool.
};

/// Turns a plan into its record: sizes become a dim program, buffers get addresses in the arena,
/// and weights and kernels join their pools.
UnlinkedVariant describe_variant(const Entry& entry, Plan plan, const Pools& pools,
                                 std::optional<int64_t> max_arena);

}  // namespace kpack
