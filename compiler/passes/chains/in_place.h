// A kernel can write over an operand if it reads each element only to make the one in its place.
#pragma once

#include "compiler/passes/chains/chain.h"

namespace kpack {

/// `result` is a Compute.
bool can_overwrite(const Tensor& result, const Tensor& operand);

/// Only if the last stage alone reads it, since earlier ones might reach into other bands.
bool can_overwrite(const Chain& chain, const Tensor& operand);

}  // namespace kpack
