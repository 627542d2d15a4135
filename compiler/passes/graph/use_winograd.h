#pragma once

#include "compiler/passes/analysis/stored_forms.h"

namespace kpack {

/// Rewrites float32 and quantised convolutions of stride 1, along one or two axes, to take up to
/// four times fewer multiplications, where that outweighs the transforms and the larger weights.
/// Unless it `spends_freely`, the weights grow only within a budget, and those that `forms` has
/// already keep their form. It goes into branches and loops too.
Graph use_winograd(Graph graph, const Target& target, StoredForms& forms, bool spends_freely);

}  // namespace kpack
