// The values that the C++ API passes around. It reports every failure by throwing an Error.
#pragma once

#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "kpack/kpack.h"

namespace kpack::runtime {

class Error : public std::runtime_error {
 public:
  Error(kpack_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  explicit Error(const kpack_error& error);

  kpack_status status() const { return status_; }

 private:
  kpack_status status_;
};

/// Memory on the host or on a device. Whatever is given a buffer shares `owner` for as long as it
/// needs the memory. Without an owner, keeping the memory alive is up to the caller.
struct Buffer {
  void* data = nullptr;
  size_t size = 0;
  std::shared_ptr<void> owner = nullptr;

  /// A buffer in host memory that owns these values.
  template <typename T>
  static Buffer of(std::vector<T> values) {
    const auto held = std::make_shared<std::vector<T>>(std::move(values));
    return {held->data(), held->size() * sizeof(T), held};
  }
};

using Shape = std::vector<int64_t>;

struct TensorInfo {
  std::string name;
  kpack_dtype dtype;
  Shape shape;
  size_t bytes;
};

/// One list is filled. Bools are integers, and a single value is a list of one.
struct Attribute {
  std::vector<int64_t> integers = {};
  std::vector<double> reals = {};
  std::vector<std::string> strings = {};

  bool operator==(const Attribute&) const = default;
};
using Attributes = std::map<std::string, Attribute>;

}  // namespace kpack::runtime
