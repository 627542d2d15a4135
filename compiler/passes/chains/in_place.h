// A kernel can write over an operand if it reads each element only to make the one in its place.
#pragma once

#include "compiler/ir/kernel.h"
#include "compiler/passes/chains/chain.h"

namespace kpack {

/// `result` is a Compute.
bool can_overwrite(const Tensor& result, const Tensor& operand);

/// Only if no earlier stage reads it, since those might reach into other bands.
bool can_overwrite(const Chain& chain, const Tensor& operand);

/// The kernel's body, reading its output's memory for `operand`. Parameters may not alias.
Block in_place(const Kernel& kernel, const Tensor& operand);

}  // namespace kpack
