#include "packer/ascend/vendor_tool.h"

#include <llvm/Support/Process.h>
#include <llvm/Support/Program.h>
#include <unistd.h>

#include "packer/support/error.h"

namespace kpack {
namespace {

/// A tool's log can run to pages, and ends with the cause.
constexpr size_t max_shown_bytes = 2000;

std::vector<std::string> environment_with(const std::vector<std::string>& first_on_path) {
  std::string path = "PATH=";
  for (const std::string& folder : first_on_path) path += folder + ':';
  std::vector<std::string> settings = {path + llvm::sys::Process::GetEnv("PATH").value_or("/bin")};
  for (char* const* setting = environ; *setting != nullptr; ++setting) {
    if (!llvm::StringRef(*setting).starts_with("PATH=")) settings.emplace_back(*setting);
  }
  return settings;
}

}  // namespace

std::optional<std::string> find_tool(const std::string& name) {
  const llvm::ErrorOr<std::string> path = llvm::sys::findProgramByName(name);
  return path ? std::optional(*path) : std::nullopt;
}

void run_tool(const std::vector<std::string>& arguments, const ScratchFolder& folder,
              const std::vector<std::string>& first_on_path) {
  const std::string log = folder.write("log", "");
  const std::optional<llvm::StringRef> redirects[] = {"", log, log};
  const std::vector<std::string> settings = environment_with(first_on_path);
  std::string problem;
  const int status = llvm::sys::ExecuteAndWait(
      arguments[0], std::vector<llvm::StringRef>(arguments.begin(), arguments.end()),
      std::vector<llvm::StringRef>(settings.begin(), settings.end()), redirects, 0, 0, &problem);
  if (status == 0) return;
  throw Error("{} failed with status {}\n{}{}",
              std::filesystem::path(arguments[0]).filename().string(), status, problem,
              llvm::StringRef(read_file(log)).take_back(max_shown_bytes).rtrim().str());
}

}  // namespace kpack
