#include "compiler/cli/commands.h"
#include "compiler/cli/runtime_sources.h"
#include "packer/support/error.h"
#include "packer/support/files.h"

namespace kpack::cli {
namespace {

struct RuntimeFlags {
  std::filesystem::path folder;
  bool has_static_shapes = false;
};

void run(const RuntimeFlags& arguments) {
  constexpr std::string_view static_default = "#define KPACK_STATIC_SHAPES 0";
  for (const RuntimeSource& source : runtime_sources()) {
    const std::filesystem::path path = arguments.folder / source.path;
    std::error_code failure;
    std::filesystem::create_directories(path.parent_path(), failure);
    if (failure)
      throw Error("cannot make the folder {}: {}", path.parent_path().string(), failure.message());
    std::string text(source.text);
    if (const size_t at = text.find(static_default);
        arguments.has_static_shapes && at != std::string::npos)
      text[at + static_default.size() - 1] = '1';
    write_file(path, {bytes_of(text)});
  }
}

}  // namespace

void add_runtime(CLI::App& program) {
  const auto arguments = std::make_shared<RuntimeFlags>();
  CLI::App& command = *program.add_subcommand(
      "runtime", "Write the runtime core's sources, to add to any firmware build");
  command.add_option("-o,--output-dir", arguments->folder, "The folder to write them to")
      ->type_name("DIR")
      ->required();
  command.add_flag("--static-shapes", arguments->has_static_shapes,
                   "Make the smallest core: no symbolic dims, external ops or error messages");
  command.callback([arguments] { run(*arguments); });
}

}  // namespace kpack::cli
