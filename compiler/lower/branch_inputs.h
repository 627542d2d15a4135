#pragma once

#include "compiler/frontend/model.h"

namespace kpack {

/// The inputs of a graph that only one side of one If reads, each with that side. A merged decoder
/// is given dummies for those of the side that it does not take, of any size.
std::map<std::string, const ModelGraph*> find_branch_inputs(const ModelGraph& graph);

}  // namespace kpack
