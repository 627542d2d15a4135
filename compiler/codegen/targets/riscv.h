#pragma once

#include "compiler/codegen/target.h"

namespace kpack {

std::vector<Target> riscv_targets();

}  // namespace kpack
