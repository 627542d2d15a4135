#include "packer/support/files.h"

#include <llvm/Support/FileSystem.h>
#include <llvm/Support/raw_ostream.h>

#include <cerrno>
#include <cstring>
#include <fstream>

#include "packer/support/error.h"

namespace kpack {

std::string read_file(const std::filesystem::path& path, uint64_t limit) {
  std::error_code problem;
  const uint64_t size = std::filesystem::file_size(path, problem);
  if (problem) throw Error("cannot read {}: {}", path.string(), problem.message());
  if (size > limit)
    throw Error("{} has {} bytes, past the limit of {} MiB", path.string(), size, limit >> 20);
  std::string contents(size, 0);
  if (!std::ifstream(path, std::ios::binary).read(contents.data(), std::ssize(contents))) {
    throw Error("cannot read {}: {}", path.string(), std::strerror(errno));
  }
  return contents;
}

void write_file(const std::filesystem::path& path, const std::vector<Bytes>& parts) {
  // This writes beside the file and then renames, and removes its temporary on a signal.
  llvm::Error problem = llvm::writeToOutput(path.string(), [&](llvm::raw_ostream& out) {
    for (const Bytes part : parts)
      out.write(reinterpret_cast<const char*>(part.data()), part.size());
    out.flush();
    if (path == "/dev/null") return llvm::Error(llvm::Error::success());
    auto& file = static_cast<llvm::raw_fd_ostream&>(out);
    const std::error_code cause = file.error();
    file.clear_error();
    return llvm::errorCodeToError(cause);
  });
  if (problem)
    throw Error("cannot write {}: {}", path.string(),
                llvm::errorToErrorCode(std::move(problem)).message());
}

ScratchFolder::ScratchFolder() {
  llvm::SmallString<128> path;
  if (const std::error_code problem = llvm::sys::fs::createUniqueDirectory("kpack", path)) {
    throw Error("cannot make a temporary folder: {}", problem.message());
  }
  root_ = path.str().str();
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(root_, ignored);
}

std::string ScratchFolder::write(std::string_view name, std::string_view contents) const {
  write_file(path(name), {bytes_of(contents)});
  return path(name);
}

}  // namespace kpack
