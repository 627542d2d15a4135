#pragma once

#include "compiler/driver/request.h"

namespace kpack {

/// The distinct targets of these names. An Ascend target's host is the first CPU target, or else
/// this machine. Throws a BadRequest for an unknown name.
std::vector<Target> find_targets(const std::vector<std::string>& names);

/// The targets of a request. If its ops may fall back to the CPU, and the tools that make AI Core
/// code are not installed, a chip is described as one that kpack has no such code for.
std::vector<Target> find_targets(const Request& request);

/// The one target of a request that has MLIR, which needs no tools. Throws a BadRequest otherwise.
std::vector<Target> find_mlir_target(const Request& request);

}  // namespace kpack
