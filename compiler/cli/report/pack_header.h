#pragma once

#include "compiler/cli/report/describe_pack.h"

namespace kpack::cli {

/// Makes any name fit to be part of a C identifier. Different names may give the same result.
std::string identifier_of(std::string_view name);

/// A C header with the sizes in a pack's description, and the declaration of `<prefix>_pack`.
std::string pack_header(const Json& pack, const std::string& prefix);

}  // namespace kpack::cli
