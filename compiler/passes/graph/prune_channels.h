#pragma once

#include "compiler/ir/tensor.h"
#include "compiler/targets/target.h"

namespace kpack {

/// Removes the channels that training left dead in a quantised model, with all that only they
/// need. A channel is dead if its readers' weights for it are all zero, or if its own are, so that
/// it is a constant which their biases can take. Sums of floats stay whole, since 0 * NaN is NaN.
Graph prune_channels(Graph graph, const Target& target);

}  // namespace kpack
