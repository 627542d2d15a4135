#pragma once

#include "compiler/frontend/model.h"

namespace kpack {

/// `path` names the model, and is where its external data is looked for.
Model read_onnx(std::string bytes, const std::filesystem::path& path, FileLog& files);

}  // namespace kpack
