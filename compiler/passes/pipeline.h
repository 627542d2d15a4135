#pragma once

#include "compiler/codegen/code_pool.h"
#include "compiler/ir/entry.h"
#include "packer/pack_writer.h"

namespace kpack {

struct CompileOptions {
  std::vector<Target> targets;
  size_t streams = 1;
  bool avoids_winograd = false;
  std::optional<int64_t> max_arena;
  unsigned jobs = 0;  ///< 0 for one per core. It never changes the result.
  CodePool::Progress progress;
};

/// The same entries for each target, though which ops are foreign may differ.
using EntrySource = std::function<std::vector<Entry>(const Target&)>;

/// Compiles every entry for every target.
PackWriter compile(const EntrySource& source, const CompileOptions& options);

/// The kernels that `compile` would make, as text.
std::string list_kernels(const EntrySource& source, const CompileOptions& options, Listing listing);

}  // namespace kpack
