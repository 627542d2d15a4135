#pragma once

#include <optional>

#include "packer/ascend/tbe_platform.h"
#include "packer/prebuilt_kernel.h"

namespace kpack {

/// Sizes on an Ascend device are rounded up to this.
inline constexpr int64_t device_padding = 32;

/// What an op's definition says about its TBE kernel.
struct TbeUse {
  struct Tiling {
    std::optional<uint64_t> key;
    std::optional<int64_t> block_dim;
    std::optional<std::vector<int64_t>> workspace_sizes;
    std::filesystem::path data;
  };
  enum class Order : uint8_t { unknown, outputs_first, workspaces_first };

  std::vector<bool> inputs;  ///< Whether each is present.
  size_t output_count = 0;
  std::optional<Tiling> tiling;
  bool tiled_at_run_time = false;
  Order parameter_order = Order::unknown;
  TbePlatform platform;
};

/// Reads a kernel's metadata and binary, and checks them against each other and against `use`.
PrebuiltKernel import_tbe(const std::filesystem::path& metadata, const TbeUse& use, FileLog& files);

}  // namespace kpack
