#pragma once

#include "compiler/cli/report/describe_pack.h"

namespace kpack::cli {

/// A pack's description as one web page, which has no script and loads nothing.
std::string pack_page(const Json& pack, const std::string& title);

}  // namespace kpack::cli
