#pragma once

#include "compiler/frontend/model.h"

namespace onnx {
class TensorProto;
}

namespace kpack {

std::optional<DType> dtype_from_onnx(int64_t code);

/// The name of any ONNX element type, those that kpack lacks included.
std::string onnx_type_name(int64_t code);

/// External data must lie in or below the folder of `file`, which holds the tensor.
Array read_tensor(const onnx::TensorProto& tensor, const std::filesystem::path& file,
                  FileLog& files);

// A `.pb` file holds one TensorProto.
Array decode_tensor_proto(const std::string& bytes, const std::filesystem::path& file,
                          FileLog& files);
std::string encode_tensor_proto(const Array& array, const std::string& name);

}  // namespace kpack
