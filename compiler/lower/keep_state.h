#pragma once

#include "compiler/lower/state_dims.h"

namespace kpack {

/// Turns the inputs and outputs that `dims` knows as state into the entry's state, whose tensors
/// have the same shape before and after a run. One that grows gets room for its bound, and its
/// length becomes one more tensor of the state: a run reads that first and writes it last.
Entry keep_state(Entry entry, const StateDims& dims);

}  // namespace kpack
