#pragma once

#include "compiler/frontend/model.h"

namespace kpack {

/// Reads a NumPy `.npy` file or an ONNX `.pb` tensor.
Array read_tensor_file(const std::filesystem::path& path, FileLog& files);

/// NumPy has no bfloat16; like ml_dtypes, these take two raw bytes ("V2") to be one.
Array decode_npy(const std::string& bytes);
std::string encode_npy(const Array& array);

}  // namespace kpack
