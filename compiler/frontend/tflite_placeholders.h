// A TFLite file stores a number for every dim. Where a tensor's `shape_signature` has -1, that
// number is only a placeholder. The reader leaves such a dim fixed, but gives it a name.
#pragma once

#include "compiler/frontend/model.h"

namespace kpack {

/// Names each dim that `signature` leaves open `TENSOR.AXIS`.
void name_placeholders(TensorSpec& tensor, const std::vector<int64_t>& signature);

/// The names of the placeholders among the dims of a model's inputs.
std::vector<std::string> input_placeholders(const Model& model);

using PlaceholderChoice = std::function<bool(const TensorSpec&, const DimSpec&)>;

/// Lets the chosen placeholders take any size: among the model's inputs, and among all else that
/// it declares. Those of a slice are always opened. A model from another kind of file stays as it
/// is.
void open_placeholders(Model& model, const PlaceholderChoice& of_inputs,
                       const PlaceholderChoice& of_others);

}  // namespace kpack
