#pragma once

#include "compiler/passes/chains/schedule_kernels.h"

namespace kpack {

/// Makes a gather read its table out of a product's packed weights, if those hold the same values
/// or their transpose. A language model's embeddings are then stored once, though they are also the
/// weights of its last layer.
Schedules tie_tables(Schedules schedules);

}  // namespace kpack
