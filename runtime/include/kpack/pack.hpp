#pragma once

#include "kpack/host.h"
#include "kpack/types.hpp"

namespace kpack::runtime {

/// An opened pack. Copies share it, and it stays open while anything made from it lives.
class Pack {
 public:
  /// With `kpack_trust_key`'s hooks, only a pack that is signed with that key opens.
  explicit Pack(const std::string& path, const kpack_hooks& hooks = {});
  /// The bytes must outlive the pack.
  Pack(const void* bytes, size_t size, const kpack_hooks& hooks = {});

  /// Checks the weights too.
  void verify() const;
  std::vector<std::string> entries() const;
  /// The text that an entry's source model carries, by key. An empty `entry` means the only one.
  std::map<std::string, std::string> metadata(const std::string& entry = {}) const;

  kpack_module* module() const { return module_.get(); }

 private:
  std::shared_ptr<kpack_module> module_;
};

}  // namespace kpack::runtime
