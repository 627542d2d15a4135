#pragma once

#include "compiler/codegen/target.h"

namespace kpack {

std::vector<Target> arm_targets();

}  // namespace kpack
