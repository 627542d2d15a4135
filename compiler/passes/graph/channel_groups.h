// A layer's output channels are also the channels of the depthwise layers and maps that follow it,
// and at last the terms of another layer's sum. One can be removed only from all of those at once.
#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// Axes and loops of reductions that all count the same channels, and nothing else.
struct ChannelGroup {
  /// A Compute's axis, or a loop of one of its sums.
  struct Member {
    Tensor owner;
    Var var;
    Expr sum = {};  ///< The reduction that has the loop, if it is one.
  };

  int64_t count = 0;
  std::vector<Member> members;  ///< Operands before their users.
};

/// The groups whose channels could be renumbered: no input or output has them, and they are only
/// ever used as plain indices.
std::vector<ChannelGroup> find_channel_groups(const Graph& graph);

/// A group, and the channels of it that stay, in order.
using KeptChannels = std::pair<const ChannelGroup*, std::vector<int64_t>>;

/// Removes all other channels, from the constants too. `body_of` gives each Compute's body as it
/// would be with the sums over those channels left out.
Graph keep_channels(Graph graph, const std::vector<KeptChannels>& kept,
                    const std::function<Expr(const Tensor&)>& body_of);

}  // namespace kpack
