#include <deque>

#include "compiler/cli/commands.h"
#include "compiler/cli/execute/runner.h"
#include "packer/pack_linker.h"

namespace kpack::cli {
namespace {

struct LinkFlags {
  std::vector<std::string> packs;
  std::string output;
};

void run(const LinkFlags& arguments) {
  std::deque<runtime::Pack> open;
  std::vector<NamedPack> packs;
  std::map<std::string, std::string> sources;  // By entry.
  for (const std::string& path : arguments.packs) {
    about(path, [&] {
      const runtime::Pack& pack = open.emplace_back(open_verified(path));
      for (const std::string& entry : pack.entries()) {
        const auto [first, is_new] = sources.try_emplace(entry, path);
        if (!is_new)
          throw Error("two entries are named \"{}\"; the other is in {}", entry, first->second);
      }
      packs.push_back({path, contents_of(pack)});
    });
  }
  write_file(arguments.output, link_packs(packs).finish());
}

}  // namespace

void add_link(CLI::App& program) {
  const auto arguments = std::make_shared<LinkFlags>();
  CLI::App& command = *program.add_subcommand("link", "Merge packs into one, which is not signed");
  command.add_option("packs", arguments->packs, "The packs")->required();
  command.add_option("-o,--output", arguments->output, "The file to write")->required();
  command.callback([arguments] { run(*arguments); });
}

}  // namespace kpack::cli
