#include "compiler/ir/dtype.h"

namespace kpack {

int size_of(DType type) {
  using enum DType;
  if (type == int64 || type == uint64 || type == float64) return 8;
  if (type == int32 || type == uint32 || type == float32) return 4;
  return type == int16 || type == uint16 || is_half(type) ? 2 : 1;
}

DType signed_of_size(int bytes) {
  using enum DType;
  return bytes == 8 ? int64 : bytes == 4 ? int32 : bytes == 2 ? int16 : int8;
}

DType unsigned_of_size(int bytes) {
  using enum DType;
  return bytes == 8 ? uint64 : bytes == 4 ? uint32 : bytes == 2 ? uint16 : uint8;
}

std::string_view name_of(DType type) {
  switch (type) {
    case DType::boolean: return "bool";
    case DType::int8: return "int8";
    case DType::int16: return "int16";
    case DType::int32: return "int32";
    case DType::int64: return "int64";
    case DType::uint8: return "uint8";
    case DType::uint16: return "uint16";
    case DType::uint32: return "uint32";
    case DType::uint64: return "uint64";
    case DType::float16: return "float16";
    case DType::bfloat16: return "bfloat16";
    case DType::float32: return "float32";
    case DType::float64: return "float64";
    default: return "none";
  }
}

std::optional<DType> dtype_named(std::string_view name) {
  for (const DType type : all_dtypes) {
    if (name_of(type) == name) return type;
  }
  return std::nullopt;
}

}  // namespace kpack
