#pragma once

#include "compiler/lower/lower_model.h"

namespace kpack {

/// The pairs of tensors that the settings of `--state` name, by the name of their model. A setting
/// is IN=OUT, or empty for a TFLite model's variables. Each OUT stops being an output of its graph.
/// A setting that matches nothing is an Error.
std::map<std::string, std::vector<StateLink>> find_state(std::vector<Model>& models,
                                                         const std::vector<std::string>& settings);

/// Moves each IN to the end of the graph's inputs. Each OUT goes to the end of its outputs, and the
/// first values that the model gives follow those.
void put_state_last(ModelGraph& graph, const std::vector<StateLink>& links);

}  // namespace kpack
