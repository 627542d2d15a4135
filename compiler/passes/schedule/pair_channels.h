#pragma once

#include "compiler/passes/analysis/accesses.h"
#include "compiler/passes/schedule/schedule.h"
#include "compiler/targets/target.h"

namespace kpack {

/// Halves the instructions that widen weights, where a dot product multiplies halves of words. The
/// weights a and b of two channels are stored as the int16 `a + 256 * b`, which needs no widening.
/// Only its low byte is widened, to give a's sum, and b's is the difference of the two over 256.
/// That is exact if the weights prove that b's sum fits in 24 bits.
///
/// The nest's weights are packed already. Gives its new value.
Expr pair_channels(const Nest& nest, const Schedule& schedule, const Target& target);

}  // namespace kpack
