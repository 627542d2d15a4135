#include "packer/ascend/atc.h"

#include <llvm/Support/Program.h>

#include "packer/support/error.h"

namespace kpack {

std::optional<std::string> find_atc() {
  const llvm::ErrorOr<std::string> path = llvm::sys::findProgramByName("atc");
  return path ? std::optional(*path) : std::nullopt;
}

std::filesystem::path run_atc(const std::string& atc, const std::string& op, const std::string& soc,
                              const ScratchFolder& folder) {
  namespace fs = std::filesystem;
  const std::string debug = folder.path("debug");
  const std::string log = folder.write("log", "");
  fs::create_directory(debug);
  const std::string arguments[] = {
      atc,
      "--singleop=" + folder.write("op.json", '[' + op + ']'),
      "--soc_version=" + soc,
      "--output=" + folder.path("models"),
      "--op_debug_level=3",  // Keeps the binary and its metadata, with no debug code.
      "--debug_dir=" + debug};
  const std::optional<llvm::StringRef> redirects[] = {"", log, log};
  std::string problem;
  if (const int status = llvm::sys::ExecuteAndWait(
          atc, std::vector<llvm::StringRef>(std::begin(arguments), std::end(arguments)),
          std::nullopt, redirects, 0, 0, &problem);
      status != 0) {
    throw Error("atc failed with status {}\n{}{}", status, problem,
                llvm::StringRef(read_file(log)).take_back(2000).rtrim().str());
  }

  // How deep it puts them differs between releases, and it leaves other files too.
  std::vector<fs::path> kernels;
  for (const fs::path& path : fs::recursive_directory_iterator(debug)) {
    if (path.extension() == ".json" && fs::is_regular_file(path) &&
        read_file(path).find("\"binFileName\"") != std::string::npos)
      kernels.push_back(path);
  }
  if (kernels.size() != 1)
    throw Error(
        "atc made {} kernels for the op, not one; build them yourself, and name each with the "
        "\"tbe\" key",
        kernels.size());
  return kernels[0];
}

}  // namespace kpack
