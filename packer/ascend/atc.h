#pragma once

#include <optional>

#include "packer/support/files.h"

namespace kpack {

/// The vendor's compiler, if it is on the PATH.
std::optional<std::string> find_atc();

/// Has it compile one op, given as its JSON object, in `folder`. Gives the metadata of the kernel.
std::filesystem::path run_atc(const std::string& atc, const std::string& op, const std::string& soc,
                              const ScratchFolder& folder);

}  // namespace kpack
