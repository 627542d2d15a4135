#include <fmt/core.h>

#include "compiler/cli/commands.h"
#include "compiler/targets/target.h"

namespace kpack::cli {

void add_targets(CLI::App& program) {
  program.add_subcommand("targets", "List the targets that --target takes")->callback([] {
    if (const auto native = find_target("native"))
      fmt::print("{:18} this machine: {}\n", "native", native->name);
    for (const Target& target : all_targets())
      fmt::print("{:18} {}\n", target.name, target.summary);
    fmt::print("{:18} {}\n", "ascend:SOC",
               "AI Core kernels for an Ascend chip, such as ascend:Ascend910B1");
  });
}

}  // namespace kpack::cli
