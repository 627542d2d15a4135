#pragma once

#include <filesystem>
#include <vector>

namespace kpack {

/// Writes the rule `output: inputs...`, in the syntax that Make, Ninja and CMake share. Each input
/// gets an empty rule too, so that Make carries on when one has been deleted.
void write_depfile(const std::filesystem::path& depfile, const std::filesystem::path& output,
                   const std::vector<std::filesystem::path>& inputs);

}  // namespace kpack
