#pragma once

#include "compiler/targets/target.h"

namespace kpack {

/// The distinct targets of these names. An Ascend target's host is the first CPU target, or else
/// this machine. Throws a BadRequest for an unknown name.
std::vector<Target> find_targets(const std::vector<std::string>& names);

}  // namespace kpack
