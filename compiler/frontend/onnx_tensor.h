#pragma once

#include "compiler/frontend/model.h"
#include "packer/support/files.h"

namespace onnx {
class TensorProto;
}

namespace kpack {

std::optional<DType> dtype_from_onnx(int64_t code);

/// The name of any ONNX element type, those that kpack lacks included.
std::string onnx_type_name(int64_t code);

/// An integer type of fewer than 8 bits. Such a tensor is held with one element in each byte, and
/// only its declaration tells it apart.
struct NarrowType {
  /// Empty for any other type.
  static std::optional<NarrowType> named(const std::string& name);
  static std::optional<NarrowType> of(const TensorSpec* spec) {
    return spec != nullptr ? named(spec->foreign_type) : std::nullopt;
  }

  int64_t lowest() const { return is_signed(holder) ? -(1 << (bits - 1)) : 0; }
  int64_t highest() const { return lowest() + (1 << bits) - 1; }
  /// From packed bytes, in which earlier elements have the lower bits.
  Array unpack(const std::vector<int64_t>& shape, Bytes data) const;

  int bits;
  DType holder;
};

/// External data must lie in or below the folder of `file`, which holds the tensor.
Array read_tensor(const onnx::TensorProto& tensor, const std::filesystem::path& file,
                  FileLog& files);

// A `.pb` file holds one TensorProto.
Array decode_tensor_proto(const std::string& bytes, const std::filesystem::path& file,
                          FileLog& files);
std::string encode_tensor_proto(const Array& array, const std::string& name);

}  // namespace kpack
