#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "compiler/ir/scalar.h"

namespace kpack {

/// The most bytes that one array may have in the compiler's memory.
inline constexpr int64_t max_array_bytes = int64_t{1} << 33;

/// A dense, row-major array of known values. Copies share their bytes.
class Array {
 public:
  Array() = default;
  /// All zeros. Throws an Error for a negative dim or an excessive size.
  Array(DType dtype, std::vector<int64_t> shape);
  /// Copies `bytes`, and throws an Error if they are not as many as the shape needs.
  Array(DType dtype, std::vector<int64_t> shape, std::span<const std::byte> bytes);

  template <typename Number>
  static Array of(DType dtype, const std::vector<Number>& values) {
    Array array(dtype, {std::ssize(values)});
    for (int64_t i = 0; i < array.size(); ++i)
      array.set(i, scalar_of(dtype, values[static_cast<size_t>(i)]));
    return array;
  }

  /// The bytes that an array of this shape takes, with the constructor's checks.
  static int64_t bytes_for(DType dtype, const std::vector<int64_t>& shape);

  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t size() const { return size_; }
  std::span<std::byte> bytes() const {
    return {data_.get(), static_cast<size_t>(size_ * size_of(dtype_))};
  }
  Array reshaped(std::vector<int64_t> shape) const;
  /// The same values in another type, if it holds them all.
  std::optional<Array> exactly_as(DType dtype) const;

  Scalar at(int64_t i) const { return read_scalar(dtype_, data_.get() + i * size_of(dtype_)); }
  double real(int64_t i) const { return to_double(dtype_, at(i)); }
  void set(int64_t i, Scalar value) const {
    write_scalar(dtype_, value, data_.get() + i * size_of(dtype_));
  }

 private:
  DType dtype_ = DType::none;
  std::vector<int64_t> shape_;
  int64_t size_ = 0;
  std::shared_ptr<std::byte[]> data_;
};

}  // namespace kpack
