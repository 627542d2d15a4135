#pragma once

#include "compiler/frontend/model.h"

namespace kpack {

inline constexpr uint64_t max_json_bytes = uint64_t{64} << 20;

/// Reads the JSON of `atc --singleop`. Each op is a model, unless a "graph" key joins it to others.
std::vector<Model> read_singleop(const std::string& text);

}  // namespace kpack
