#pragma once

#include <nlohmann/json.hpp>

#include "compiler/cli/execute/runner.h"

namespace kpack::cli {

/// The report of `bench --emulate`.
nlohmann::ordered_json measure_emulated(const RunOptions& options, bool profiles);
void print_emulated(const nlohmann::ordered_json& report);

}  // namespace kpack::cli
