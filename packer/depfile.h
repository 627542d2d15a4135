#pragma once

#include <filesystem>
#include <vector>

namespace kpack {

/// Writes the rule `output: inputs...`, in the syntax that Make, Ninja and CMake share.
void write_depfile(const std::filesystem::path& depfile, const std::filesystem::path& output,
                   const std::vector<std::filesystem::path>& inputs);

}  // namespace kpack
