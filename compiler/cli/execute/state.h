#pragma once

#include "compiler/cli/execute/runner.h"

namespace kpack::cli {

/// Where each dim that grows has its length in the state, by the dim's name.
std::map<std::string, size_t> state_lengths(const kpack_context* context);

/// New memory, bound to `context`, with the state that the options ask a run to start from: that of
/// their file if it exists, or else the first one. A length that they give is then set in it.
runtime::Buffer start_state(kpack_context* context, const kpack_variant& variant,
                            const RunOptions& options);

}  // namespace kpack::cli
