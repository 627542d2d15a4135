#pragma once

#include "kpack/host.h"
#include "kpack/types.hpp"

namespace kpack::runtime {

/// An opened pack. Copies share it, and it stays open while anything made from it lives.
class Pack {
 public:
  explicit Pack(const std::string& path);
  /// The bytes must outlive the pack.
  Pack(const void* bytes, size_t size);

  /// Checks the weights too.
  void verify() const;
  std::vector<std::string> entries() const;

  kpack_module* module() const { return module_.get(); }

 private:
  std::shared_ptr<kpack_module> module_;
};

}  // namespace kpack::runtime
