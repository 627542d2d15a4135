#pragma once

#include <map>

#include "compiler/passes/chains/chain.h"
#include "compiler/targets/target.h"

namespace kpack {

/// Each chain, by every tensor that it stores.
using Chains = std::map<Tensor, Chain>;

/// Finds the Computes that `fuse` could not merge, but that work on the same rows or channels: the
/// steps of a softmax or a norm, attention, a depthwise layer and a product, a recurrent cell.
/// It looks inside branches and loops too. `keeps_branches` is as for `fuse`.
Chains find_chains(const Graph& graph, bool keeps_branches, const Target& target);

/// The stages of each chain, with the size of a band.
std::string to_string(const Chains& chains);

}  // namespace kpack
