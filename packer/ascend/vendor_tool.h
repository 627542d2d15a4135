#pragma once

#include <optional>

#include "packer/support/files.h"

namespace kpack {

/// A program on the PATH.
std::optional<std::string> find_tool(const std::string& name);

/// Runs a program, the first of `arguments`, with no shell. If it fails, the Error ends with what
/// it printed. `first_on_path` are folders in which it looks for other programs before the PATH.
void run_tool(const std::vector<std::string>& arguments, const ScratchFolder& folder,
              const std::vector<std::string>& first_on_path = {});

}  // namespace kpack
