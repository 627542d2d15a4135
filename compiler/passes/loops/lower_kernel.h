#pragma once

#include "compiler/ir/kernel.h"
#include "compiler/passes/chains/chain.h"
#include "compiler/targets/target.h"

namespace kpack {

/// Turns a Compute into tiled, vectorised loops that blocks can share out. The kernel may read
/// tensors that `tensor` did not: packed copies of its operands. `trip` counts the passes of a
/// loop around it, or is 0.
Kernel lower_compute(const Tensor& tensor, const Dim& trip, const Target& target);

/// Blocks share out its bands. Its outputs are `chain.stored()`.
Kernel lower_chain(const Chain& chain, const Dim& trip, const Target& target);

/// A Procedure runs as it is written, in one block.
Kernel lower_procedure(const Procedure& procedure, const Target& target);

}  // namespace kpack
