#pragma once

#include <optional>

#include "kpack/shapes.hpp"
#include "kpack/stream.hpp"

namespace kpack::runtime {

/// What a dynamic TBE kernel leaves open.
struct Tiling {
  uint64_t key = 0;
  uint32_t block_dim = 1;
  std::vector<size_t> workspace_sizes = {};
  std::vector<uint8_t> data = {};
};

struct AscendOptions {
  int32_t device = 0;
  /// The ACL library. By default: libacl_rt.so, then libascendcl.so.
  std::string library = {};
  /// Called, on the stream's thread, at each launch of a kernel compiled with "tiling": "runtime".
  std::function<Tiling(const KernelInfo&, const Attributes&)> tiling = nullptr;
  /// For the CPU kernels of a mixed graph; it must outlive the device.
  const kpack_executor* executor = nullptr;
};

/// Loads the vendor's ACL library, and opens a device. Nothing else in kpack needs that library.
/// It is finalised when the last device closes, so let none live until the process exits.
std::shared_ptr<Device> ascend_device(AscendOptions options = {});

}  // namespace kpack::runtime
