#pragma once

#include "compiler/codegen/code_pool.h"
#include "compiler/ir/entry.h"
#include "compiler/passes/plan.h"
#include "packer/constant_pool.h"

namespace kpack {

/// Turns a plan into its record in the pack's index: sizes become a dim program, buffers get
/// addresses, and weights and kernels join their pools. Until `code` is linked, each kernel's
/// `code_offset` is its number in that pool.
schema::VariantT describe_variant(const Entry& entry, Plan plan, CodePool& code,
                                  ConstantPool& constants, std::optional<int64_t> max_arena);

}  // namespace kpack
