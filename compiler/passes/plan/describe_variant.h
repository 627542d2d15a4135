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

/// Turns a plan into its record in the pack's index: sizes become a dim program, buffers get
/// addresses, and weights and kernels join their pools. Until `code` is linked, each kernel's
/// `code_offset` is its number in that pool.
schema::VariantT describe_variant(const Entry& entry, Plan plan, const Pools& pools,
                                  std::optional<int64_t> max_arena);

}  // namespace kpack
