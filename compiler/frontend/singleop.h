#pragma once

#include "compiler/frontend/model.h"

namespace kpack {

/// Reads the JSON of `atc --singleop`. Each op is a model, unless a "graph" key joins it to others.
/// Paths in it are relative to `folder`.
std::vector<Model> read_singleop(const std::string& text, const std::filesystem::path& folder);

}  // namespace kpack
