#pragma once

#include <map>
#include <set>

#include "compiler/codegen/target.h"
#include "compiler/passes/chain.h"

namespace kpack {

/// Finds the Computes that `fuse` could not merge, but that work on the same rows: the steps of a
/// softmax or a norm, attention, a depthwise layer and the product after it. Gives each chain by
/// its result. The tensors in `kept` stay whole.
std::map<Tensor, Chain> find_chains(const Graph& graph, std::set<Tensor> kept,
                                    const Target& target);

}  // namespace kpack
