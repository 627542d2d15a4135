#pragma once

#include <string_view>

namespace kpack {

/// A file that the build made for other processors, by its stem: the IR of the routines, or the
/// emulator's firmware. compiler/cross/meson.build lists them.
std::string_view embedded_file(std::string_view name);

}  // namespace kpack
