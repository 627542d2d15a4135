#pragma once

#include "compiler/lower/lower_model.h"

namespace kpack {

/// The overrides that apply to one of `models`. `ENTRY:NAME` is NAME for that entry alone, and wins
/// over a plain NAME, unless a dim or a tensor has that whole name.
InputOverrides overrides_for(const Model& model, const std::vector<Model>& models,
                             const InputOverrides& overrides);

}  // namespace kpack
