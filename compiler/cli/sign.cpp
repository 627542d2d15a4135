#include "compiler/cli/commands.h"
#include "compiler/cli/execute/runner.h"
#include "packer/signing.h"

namespace kpack::cli {
namespace {

struct SignFlags {
  std::string pack;
  std::string key;
  std::string output;
};

void run(const SignFlags& arguments) {
  const PrivateKey key = read_private_key(arguments.key);
  const std::string& output = arguments.output.empty() ? arguments.pack : arguments.output;
  if (std::error_code absent; std::filesystem::equivalent(output, arguments.key, absent))
    throw Error("{} is the key; give -o another file", output);
  const runtime::Pack pack = about(arguments.pack, [&] { return open_verified(arguments.pack); });
  write_file(output, {sign_pack(contents_of(pack), key)});
}

}  // namespace

void add_sign(CLI::App& program) {
  const auto arguments = std::make_shared<SignFlags>();
  CLI::App& command = *program.add_subcommand("sign", "Sign a pack with an Ed25519 key");
  command.add_option("pack", arguments->pack, "The pack")->required();
  command.add_option("--key", arguments->key, "The private key")->type_name("PRIVATE")->required();
  command.add_option("-o,--output", arguments->output,
                     "The file to write; the pack itself by default");
  command.callback([arguments] { run(*arguments); });
}

}  // namespace kpack::cli
