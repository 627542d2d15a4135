#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace kpack {

/// Who reads a depfile. The two differ only if a path has an = or a %.
enum class DepfileFormat : uint8_t {
  make,   ///< Also Meson, and Ninja with `deps = gcc`.
  ninja,  ///< Any rule of Ninja's, and CMake.
};

/// Writes the rule `output: inputs...`. Each input gets an empty rule too, so that Make carries on
/// when one has been deleted.
void write_depfile(const std::filesystem::path& depfile, const std::filesystem::path& output,
                   const std::vector<std::filesystem::path>& inputs,
                   DepfileFormat format = DepfileFormat::make);

}  // namespace kpack
