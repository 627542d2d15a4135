#pragma once

#include <nlohmann/json.hpp>

namespace kpack::cli {

/// All that `kpack inspect` shows, for every variant whether or not this machine can run it. Sizes
/// are upper bounds, and null if unbounded.
nlohmann::ordered_json describe_pack(const std::string& path);

}  // namespace kpack::cli
