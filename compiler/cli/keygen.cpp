#include <fmt/format.h>

#include "compiler/cli/commands.h"
#include "packer/keys.h"

namespace kpack::cli {

void add_keygen(CLI::App& program) {
  const auto name = std::make_shared<std::string>();
  CLI::App& command = *program.add_subcommand(
      "keygen", "Make a key pair, and print its public key as a C initializer");
  command.add_option("name", *name, "Writes NAME.key, which is private, and NAME.pub")->required();
  command.callback([name] {
    const PublicKey key = generate_keys(*name + ".key", *name + ".pub");
    fmt::print("{{{:#04x}}}\n", fmt::join(key, ", "));
  });
}

}  // namespace kpack::cli
