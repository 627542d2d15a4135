#include "compiler/cli/bench_emulated.h"

#include <fmt/format.h>

#include "compiler/cli/execute/emulate.h"
#include "compiler/targets/target.h"

namespace kpack::cli {
namespace {

using Json = nlohmann::ordered_json;

std::string describe_model(const Flash& flash) {
  return fmt::format(
      "an in-order core, whose flash waits {} cycles for each line of {} bytes, behind caches of "
      "{} bytes for code and {} for data",
      flash.wait_cycles, flash.line_bytes, flash.code_cache_bytes, flash.data_cache_bytes);
}

/// Takes the observer's own instructions out of the runtime's row, at a cycle each.
void leave_out_observer(Emulation& run) {
  int64_t extra = -run.instructions;
  for (const auto& [name, counts] : run.profile) extra += counts.instructions;
  emulator::Counts& runtime = run.profile.back().second;
  if (std::abs(extra) >= runtime.instructions) return;  // The board's counter has wrapped.
  runtime.instructions -= extra;
  runtime.cycles -= extra;
}

void add_profile(Json& report, Emulation run) {
  leave_out_observer(run);
  const Flash flash = find_target(run.target).value_or(Target()).flash;
  Json rows = Json::array();
  for (const auto& [name, counts] : run.profile) {
    Json& row = rows.emplace_back(
        Json{{"name", name},
             {"kind", rows.size() + 1 < run.profile.size() ? "launch" : "runtime"},
             {"tasks", counts.tasks},
             {"instructions", counts.instructions},
             {"flash_bytes", counts.flash_bytes}});
    if (flash.line_bytes == 0) continue;
    row["estimated_cycles"] = counts.cycles + counts.code_wait_cycles + counts.data_wait_cycles;
    row["estimated_code_waits"] = counts.code_wait_cycles;
    row["estimated_data_waits"] = counts.data_wait_cycles;
  }
  for (const char* key : {"flash_bytes", "estimated_cycles"}) {
    for (const Json& row : rows) {
      if (row.contains(key)) report[key] = report.value(key, int64_t{0}) + row[key].get<int64_t>();
    }
  }
  if (flash.line_bytes > 0) report["cycle_model"] = describe_model(flash);
  report["kernels"] = std::move(rows);
}

}  // namespace

Json measure_emulated(const RunOptions& options, bool profiles) {
  const Emulation run = emulate(options, true, profiles);
  Json report = {{"target", run.target},
                 {"instructions", run.instructions},
                 {"stack_bytes", run.stack_bytes},
                 {"context_bytes", run.context_bytes},
                 {"firmware_bytes", run.firmware_bytes}};
  if (profiles) add_profile(report, run);
  return report;
}

void print_emulated(const Json& report) {
  for (const auto& [key, value] : report.items()) {
    if (value.is_number()) fmt::print("{:16}{:10}\n", key, value.get<int64_t>());
  }
  if (!report.contains("kernels")) return;
  fmt::print("\n{:>12} {:>12} {:>12} {:>11} {:>11} {:>6}  kernel\n", "instructions", "flash bytes",
             "est. cycles", "code waits", "data waits", "tasks");
  for (const Json& row : report["kernels"]) {
    const auto cell = [&](const char* key) { return row.contains(key) ? row[key].dump() : "-"; };
    fmt::print("{:>12} {:>12} {:>12} {:>11} {:>11} {:>6}  {}\n", cell("instructions"),
               cell("flash_bytes"), cell("estimated_cycles"), cell("estimated_code_waits"),
               cell("estimated_data_waits"), cell("tasks"), row["name"].get<std::string>());
  }
  if (report.contains("cycle_model")) {
    fmt::print("\nCycles are an estimate, and include the waits. The model is {}.\n",
               report["cycle_model"].get<std::string>());
  }
}

}  // namespace kpack::cli
