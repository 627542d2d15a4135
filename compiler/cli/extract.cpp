#include "compiler/cli/commands.h"
#include "compiler/cli/execute/runner.h"
#include "packer/pack_reader.h"

namespace kpack::cli {
namespace {

struct ExtractFlags {
  std::string pack;
  std::string entry;
  std::filesystem::path folder = ".";
};

/// By file name.
std::map<std::string, Bytes> find_files(const schema::IndexT& index, Bytes pack,
                                        const std::string& wanted) {
  std::map<std::string, Bytes> files;
  const auto add = [&](const std::filesystem::path& name, Bytes bytes) {
    const Bytes known = files.try_emplace(name.filename().string(), bytes).first->second;
    if (!std::ranges::equal(known, bytes))
      throw Error("two kernels have a file called {}; choose one with --entry", name.string());
  };
  for (const auto& entry : index.entries) {
    if (!wanted.empty() && entry->name != wanted) continue;
    for (const auto& variant : entry->variants) {
      for (const auto& kernel : variant->kernels) {
        if (!kernel->tbe || kernel->tbe->segment >= index.segments.size()) continue;
        const schema::Segment& segment = index.segments[kernel->tbe->segment];
        add(kernel->tbe->file_name, pack.subspan(segment.offset(), segment.size()));
        add(std::filesystem::path(kernel->tbe->file_name).replace_extension(".json"),
            bytes_of(kernel->tbe->metadata));
      }
    }
  }
  if (files.empty()) throw Error("there is no TBE binary to extract");
  return files;
}

void run(const ExtractFlags& arguments) {
  const runtime::Pack pack(arguments.pack);
  const Bytes bytes = contents_of(pack);
  const schema::IndexT index = read_index(bytes);
  for (const auto& [name, contents] : find_files(index, bytes, arguments.entry)) {
    std::filesystem::create_directories(arguments.folder);
    write_file(arguments.folder / name, {contents});
    fmt::print("{}\n", (arguments.folder / name).string());
  }
}

}  // namespace

void add_extract(CLI::App& program) {
  const auto arguments = std::make_shared<ExtractFlags>();
  CLI::App& command = *program.add_subcommand(
      "extract", "Write a pack's TBE binaries and their metadata, unchanged");
  command.add_option("pack", arguments->pack, "The pack")->required();
  command.add_option("--entry", arguments->entry, "Only this entry's");
  command.add_option_function<std::string>(
      "-o,--output-dir", [arguments](const std::string& folder) { arguments->folder = folder; },
      "Where to write them");
  command.callback([arguments] { about(arguments->pack, [&] { run(*arguments); }); });
}

}  // namespace kpack::cli
