#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// What is wrong with a graph, if it breaks a rule that every pass may rely on.
std::optional<std::string> find_fault(const Graph& graph);

}  // namespace kpack
