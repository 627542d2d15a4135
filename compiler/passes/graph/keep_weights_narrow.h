#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// Has each reader of a large constant that is widened from narrow codes read those codes, and
/// widen them in its registers. Folding would store the wide values, and a product with few rows
/// takes as long as its weights take to read.
Graph keep_weights_narrow(Graph graph);

}  // namespace kpack
