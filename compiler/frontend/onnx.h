#pragma once

#include "compiler/frontend/model.h"

namespace kpack {

/// The last version of ONNX's standard ops whose text the definitions here follow.
inline constexpr int64_t newest_opset = 29;

/// `path` names the model, and is where its external data is looked for.
Model read_onnx(std::string bytes, const std::filesystem::path& path, FileLog& files);

}  // namespace kpack
