#pragma once

#include <map>
#include <set>

#include "compiler/passes/chains/chain.h"
#include "compiler/targets/target.h"

namespace kpack {

/// Finds the Computes that `fuse` could not merge, but that work on the same rows or channels: the
/// steps of a softmax or a norm, attention, a depthwise layer and a product, a recurrent cell.
/// Gives each chain by every tensor that it stores. Those in `apart` can only end one.
std::map<Tensor, Chain> find_chains(const Graph& graph, std::set<Tensor> apart,
                                    const Target& target);

}  // namespace kpack
