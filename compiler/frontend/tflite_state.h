#pragma once

#include <set>

#include "compiler/frontend/model.h"

namespace kpack {

/// Declares a tensor, with a number after its name if that is taken or empty.
const TensorSpec& declare_distinct(ModelGraph& graph, TensorSpec spec);

/// TFLite's ops update variables in place, and run in order. This makes each new value a tensor of
/// its own, and starts every variable as a new interpreter does. The nodes ahead of a CALL_ONCE are
/// those of the subgraph that it calls.
///
/// What remains of each variable is one last ASSIGN_VARIABLE, of its tensors before and after a
/// run.
void resolve_variables(ModelGraph& graph, const std::set<std::string>& variable_tensors);

bool has_state(const ModelGraph& graph);

/// Makes each variable an input after the graph's own, and its new value an output after those.
void carry_state(ModelGraph& graph);

/// The tensors that hold a variable before a run, after it, and before the first run.
struct OpenVariable {
  std::string before;
  std::string after;
  std::string first;
};

/// Makes each variable an input after the graph's own, and leaves its outputs as they are.
std::vector<OpenVariable> open_variables(ModelGraph& graph);

}  // namespace kpack
