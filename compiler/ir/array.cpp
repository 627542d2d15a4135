#include "compiler/ir/array.h"

#include <algorithm>

#include "compiler/ir/dim.h"
#include "packer/support/error.h"

namespace kpack {

int64_t Array::bytes_for(DType dtype, const std::vector<int64_t>& shape) {
  for (const int64_t dim : shape) {
    if (dim < 0) throw Error("a dim is negative: {}", dim);
  }
  const int64_t bytes = (volume({shape.begin(), shape.end()}) * size_of(dtype)).constant();
  if (bytes > max_array_bytes) {
    throw Error("an array of {} bytes is past the limit of {} GiB", bytes, max_array_bytes >> 30);
  }
  return bytes;
}

Array::Array(DType dtype, std::vector<int64_t> shape)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(bytes_for(dtype, shape_) / size_of(dtype)),
      data_(new std::byte[static_cast<size_t>(size_ * size_of(dtype)) + 1]()) {}

Array::Array(DType dtype, std::vector<int64_t> shape, std::span<const std::byte> bytes) {
  if (const int64_t needed = bytes_for(dtype, shape); needed != std::ssize(bytes)) {
    throw Error("its shape needs {} bytes of data, but it has {}", needed, bytes.size());
  }
  *this = Array(dtype, std::move(shape));
  std::ranges::copy(bytes, data_.get());
}

std::optional<Array> Array::exactly_as(DType dtype) const {
  std::optional<Array> result;
  for (int64_t i = 0; i < size_; ++i) {
    const Scalar value = convert(Op::cast, dtype_, dtype, at(i));
    if (to_double(dtype, value) != real(i)) return std::nullopt;
    if (!result) result.emplace(dtype, shape_);
    result->set(i, value);
  }
  return result;
}

Array Array::reshaped(std::vector<int64_t> shape) const {
  if (const int64_t needed = bytes_for(dtype_, shape) / size_of(dtype_); needed != size_) {
    throw Error("its shape needs {} values, but it has {}", needed, size_);
  }
  Array result = *this;
  result.shape_ = std::move(shape);
  return result;
}

}  // namespace kpack
