#pragma once

#include "compiler/targets/target.h"

namespace kpack {

/// Describes the integer instructions for the target's width of vector.
void use_x86_integers(Target& target, bool has_vnni);

}  // namespace kpack
