#pragma once

#include "compiler/targets/target.h"

namespace kpack {

std::vector<Target> x86_targets();

/// The name of the best target that this machine runs; empty if there is none.
std::string native_x86_target();

}  // namespace kpack
