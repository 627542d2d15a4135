#include "packer/ascend/atc.h"

#include "packer/ascend/vendor_tool.h"
#include "packer/support/error.h"

namespace kpack {

std::optional<std::string> find_atc() { return find_tool("atc"); }

std::filesystem::path run_atc(const std::string& atc, const std::string& op, const std::string& soc,
                              const ScratchFolder& folder) {
  namespace fs = std::filesystem;
  const std::string debug = folder.path("debug");
  fs::create_directory(debug);
  const std::vector<std::string> arguments = {
      atc,
      "--singleop=" + folder.write("op.json", '[' + op + ']'),
      "--soc_version=" + soc,
      "--output=" + folder.path("models"),
      "--precision_mode=must_keep_origin_dtype",  // By default it computes in float16.
      "--op_debug_level=3",  // Keeps the binary and its metadata, with no debug code.
      "--debug_dir=" + debug};
  run_tool(arguments, folder);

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
