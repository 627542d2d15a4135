#pragma once

#include "compiler/targets/target.h"

namespace kpack {

std::vector<Target> arm_targets();

}  // namespace kpack
