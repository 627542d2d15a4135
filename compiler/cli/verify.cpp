#include <fmt/core.h>

#include "compiler/cli/commands.h"
#include "compiler/cli/runner.h"

namespace kpack::cli {

void add_verify(CLI::App& program) {
  const auto path = std::make_shared<std::string>();
  CLI::App& command =
      *program.add_subcommand("verify", "Check every byte of a pack against its checksums");
  command.add_option("pack", *path, "The pack")->required();
  command.callback([path] {
    about(*path, [&] { runtime::Pack(*path).verify(); });
    fmt::print("{}: intact\n", *path);
  });
}

}  // namespace kpack::cli
