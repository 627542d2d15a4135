#pragma once

#include "compiler/passes/pipeline.h"

namespace kpack {

struct BuildOptions {
  PassOptions passes;
  unsigned jobs = 0;  ///< 0 for one per core. It never changes the result.
  Backend::Progress on_progress;
};

/// The same entries for each target, though which ops are foreign may differ.
using EntrySource = std::function<std::vector<Entry>(const Target&)>;

/// Takes every entry through the pipeline for every target, and links the code of each target.
/// `resizable` may give some of the entries again, for more shapes. Each then has two variants.
PackWriter write_pack(const EntrySource& source, const std::vector<Target>& targets,
                      const BuildOptions& options, const EntrySource& resizable = {});

struct Listing {
  /// What a pass leaves, or else the kernels: in a form of code, or with neither, as loops.
  std::string after_pass;
  std::optional<CodeForm> code = std::nullopt;
};

/// The same, as far as `listing` needs, and as text.
std::string write_listing(const EntrySource& source, const std::vector<Target>& targets,
                          const BuildOptions& options, const Listing& listing);

}  // namespace kpack
