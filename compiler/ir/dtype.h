#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "kpack/abi.h"

namespace kpack {

enum class DType : uint8_t {
  none = 0,  ///< A literal that takes the type of whatever it meets.
  boolean = KPACK_BOOL,
  int8 = KPACK_INT8,
  int16 = KPACK_INT16,
  int32 = KPACK_INT32,
  int64 = KPACK_INT64,
  uint8 = KPACK_UINT8,
  uint16 = KPACK_UINT16,
  uint32 = KPACK_UINT32,
  uint64 = KPACK_UINT64,
  float16 = KPACK_FLOAT16,
  bfloat16 = KPACK_BFLOAT16,
  float32 = KPACK_FLOAT32,
  float64 = KPACK_FLOAT64,
};

inline constexpr DType all_dtypes[] = {
    DType::boolean,  DType::int8,    DType::int16,   DType::int32,  DType::int64,
    DType::uint8,    DType::uint16,  DType::uint32,  DType::uint64, DType::float16,
    DType::bfloat16, DType::float32, DType::float64,
};

constexpr bool is_half(DType type) { return type == DType::float16 || type == DType::bfloat16; }

constexpr bool is_float(DType type) {
  return is_half(type) || type == DType::float32 || type == DType::float64;
}

constexpr bool is_signed(DType type) {
  return type == DType::int8 || type == DType::int16 || type == DType::int32 ||
         type == DType::int64;
}

constexpr bool is_unsigned(DType type) {
  return type == DType::uint8 || type == DType::uint16 || type == DType::uint32 ||
         type == DType::uint64;
}

constexpr bool is_integer(DType type) { return is_signed(type) || is_unsigned(type); }

/// The type that arithmetic on `type` is done in. The 16-bit floats are for storage only.
constexpr DType widened(DType type) { return is_half(type) ? DType::float32 : type; }

int size_of(DType type);
inline int bits_of(DType type) { return 8 * size_of(type); }
DType signed_of_size(int bytes);
DType unsigned_of_size(int bytes);

std::string_view name_of(DType type);
std::optional<DType> dtype_named(std::string_view name);

}  // namespace kpack
