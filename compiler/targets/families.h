// The descriptions, one file for each instruction set.
#pragma once

#include "compiler/targets/target.h"

namespace kpack {

/// What the descriptions of 32-bit microcontrollers start from.
Target microcontroller();

std::vector<Target> arm_targets();
std::vector<Target> riscv_targets();
std::vector<Target> x86_targets();

/// The name of the best target that this machine runs; empty if there is none.
std::string native_x86_target();

}  // namespace kpack
