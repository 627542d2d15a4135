#include <fmt/core.h>

#include "compiler/cli/run_options.h"
#include "schema/file_header.h"

namespace kpack::cli {
namespace {

struct VerifyFlags {
  std::string pack;
  std::optional<std::string> key;
};

void run(const VerifyFlags& arguments) {
  const runtime::Pack pack =
      about(arguments.pack, [&] { return open_verified(arguments.pack, arguments.key); });
  const auto& header = *reinterpret_cast<const schema::FileHeader*>(contents_of(pack).data());
  fmt::print("{}: intact{}\n", arguments.pack,
             arguments.key                ? ", and signed by " + *arguments.key
             : header.signature_size != 0 ? "; give --key to check its signature"
                                          : "");
}

}  // namespace

void add_verify(CLI::App& program) {
  const auto arguments = std::make_shared<VerifyFlags>();
  CLI::App& command = *program.add_subcommand(
      "verify", "Check every byte of a pack and, given a key, its signature");
  command.add_option("pack", arguments->pack, "The pack")->required();
  add_key_option(command, arguments->key);
  command.callback([arguments] { run(*arguments); });
}

}  // namespace kpack::cli
