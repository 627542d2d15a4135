#pragma once

#include "compiler/passes/pipeline.h"

namespace kpack {

struct BuildOptions {
  PassOptions passes;
  unsigned jobs = 0;  ///< 0 for one per core. It never changes the result.
  CodePool::Progress on_progress;
};

/// The same entries for each target, though which ops are foreign may differ.
using EntrySource = std::function<std::vector<Entry>(const Target&)>;

/// Takes every entry through the pipeline for every target, and links the code of each target.
PackWriter write_pack(const EntrySource& source, const std::vector<Target>& targets,
                      const BuildOptions& options);

struct Listing {
  enum class Form : uint8_t { loops, llvm_ir, assembly };
  Form form = Form::loops;
};

/// The same, as far as `listing` needs, and as text.
std::string write_listing(const EntrySource& source, const std::vector<Target>& targets,
                          const BuildOptions& options, const Listing& listing);

}  // namespace kpack
