#pragma once

#include <string_view>
#include <vector>

namespace kpack::cli {

struct RuntimeSource {
  std::string_view path;  ///< From the folder that is the one include path.
  std::string_view text;
};

/// The runtime's core, as runtime/meson.build lists it. The build writes this function.
std::vector<RuntimeSource> runtime_sources();

}  // namespace kpack::cli
