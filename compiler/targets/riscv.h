#pragma once

#include "compiler/targets/target.h"

namespace kpack {

std::vector<Target> riscv_targets();

}  // namespace kpack
