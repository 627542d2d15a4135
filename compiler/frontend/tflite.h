#pragma once

#include "compiler/frontend/model.h"

namespace kpack {

/// Reads the main subgraph. Ops keep TFLite's names, and their options become attributes.
Model read_tflite(const std::string& bytes, const std::filesystem::path& path);

}  // namespace kpack
