#pragma once

#include "compiler/frontend/model.h"
#include "packer/support/json_reader.h"

namespace kpack {

/// Reads the keys of an op that say what runs it and where. Paths are relative to `folder`.
Binding read_binding(const Json& op, const std::filesystem::path& folder);

}  // namespace kpack
