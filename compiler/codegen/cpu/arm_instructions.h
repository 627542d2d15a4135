// The integer instructions of Arm's three kinds of SIMD that LLVM does not find by itself.
#pragma once

#include "compiler/targets/target.h"

namespace kpack {

void use_dsp(Target& target);
void use_helium(Target& target);
void use_neon(Target& target, bool has_dot_product);

}  // namespace kpack
