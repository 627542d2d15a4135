// Huawei's open compiler, which takes MLIR to an AI Core binary with the help of one tool of
// CANN's.
#pragma once

#include "packer/ascend/tbe_platform.h"
#include "packer/prebuilt_kernel.h"

namespace kpack {

/// The attribute of the one function in a module that can be launched, and that of any other.
inline constexpr std::string_view entry_mark = "global_kernel = \"local\"";
inline constexpr std::string_view device_function_mark =
    "hacc.function_kind = #hacc.function_kind<DEVICE>";

class Bishengir {
 public:
  /// Throws an Error that says what to install, unless it finds both the compiler and `last_tool`.
  explicit Bishengir(const std::string& last_tool);

  /// What it is told besides the names of files.
  static std::vector<std::string> flags(const TbePlatform& platform);

  /// Turns a kernel that has only its `source`, function name and block_dim into a TBE kernel.
  PrebuiltKernel build(const PrebuiltKernel& kernel, const TbePlatform& platform) const;

 private:
  std::filesystem::path compiler_;
  std::filesystem::path last_tool_;
};

}  // namespace kpack
