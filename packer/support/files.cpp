#include "packer/support/files.h"

#include <fcntl.h>
#include <llvm/ADT/SmallString.h>
#include <llvm/Support/Path.h>
#include <llvm/Support/Signals.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <random>

#include "packer/support/error.h"
#include "schema/lfs_pointer.h"

// LLVM's temporary files are of no use here: it replaces every % in their path with a digit, those
// of the user's folders included.
namespace kpack {
namespace {

namespace fs = std::filesystem;

void check(bool succeeded) {
  if (!succeeded) throw std::system_error(errno, std::generic_category());
}

/// Closes the file, whatever happens.
void write_and_close(int file, const std::vector<Bytes>& parts) {
  check(file >= 0);
  std::FILE* stream = fdopen(file, "wb");
  check(stream != nullptr);
  const bool is_written = std::ranges::all_of(parts, [&](Bytes part) {
    return part.empty() || std::fwrite(part.data(), 1, part.size(), stream) == part.size();
  });
  check(std::fclose(stream) == 0 && is_written);
}

/// A device, a pipe or one of the program's own descriptors: a rename would destroy it.
bool is_stream(const fs::path& path) {
  std::error_code absent;
  return fs::is_other(path, absent) || path == "/dev/stdout" || path == "/dev/stderr" ||
         path.parent_path() == "/dev/fd" || path.parent_path() == "/proc/self/fd";
}

/// Writes beside the file, and then renames.
void replace_file(const fs::path& path, const std::vector<Bytes>& parts) {
  std::random_device random;
  // The file's own name may leave no room for a suffix.
  const std::string name = path.filename().string().substr(0, NAME_MAX / 2);
  const std::string temporary =
      (path.parent_path() / fmt::format("{}.{:08x}{:08x}", name, random(), random())).string();
  const int file = open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  check(file >= 0);
  llvm::sys::RemoveFileOnSignal(temporary);
  try {
    write_and_close(file, parts);
    check(std::rename(temporary.c_str(), path.c_str()) == 0);
  } catch (const std::system_error&) {
    unlink(temporary.c_str());
    llvm::sys::DontRemoveFileOnSignal(temporary);
    throw;
  }
  llvm::sys::DontRemoveFileOnSignal(temporary);
}

}  // namespace

void refuse_lfs_pointer(const fs::path& path, std::string_view contents) {
  if (!is_lfs_pointer(contents.data(), contents.size())) return;
  throw Error(
      "{} is a Git LFS pointer, not the file that it stands for\n  fetch that with `git lfs pull`",
      path.string());
}

std::string read_file(const fs::path& path, uint64_t limit) {
  std::error_code problem;
  const uint64_t size = fs::file_size(path, problem);
  if (problem) throw Error("cannot read {}: {}", path.string(), problem.message());
  if (size > limit)
    throw Error("{} has {} bytes, past the limit of {} MiB", path.string(), size, limit >> 20);
  std::string contents(size, 0);
  if (!std::ifstream(path, std::ios::binary).read(contents.data(), std::ssize(contents))) {
    throw Error("cannot read {}: {}", path.string(), std::strerror(errno));
  }
  refuse_lfs_pointer(path, contents);
  return contents;
}

void write_file(const fs::path& path, const std::vector<Bytes>& parts) {
  try {
    if (path == "-") {
      write_and_close(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), parts);
    } else if (is_stream(path)) {
      write_and_close(open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC), parts);
    } else {
      replace_file(path, parts);
    }
  } catch (const std::system_error& error) {
    throw Error("cannot write {}: {}", path.string(), error.code().message());
  }
}

ScratchFolder::ScratchFolder() {
  llvm::SmallString<128> parent;
  llvm::sys::path::system_temp_directory(true, parent);
  // The linker writes here, and through LLVM's temporary files.
  if (parent.str().contains('%')) parent = P_tmpdir;
  std::string path = (fs::path(parent.c_str()) / "kpack-XXXXXX").string();
  if (mkdtemp(path.data()) == nullptr)
    throw Error("cannot make a temporary folder in {}: {}", parent.c_str(), std::strerror(errno));
  root_ = path;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(root_, ignored);
}

std::string ScratchFolder::write(std::string_view name, std::string_view contents) const {
  write_file(path(name), {bytes_of(contents)});
  return path(name);
}

}  // namespace kpack
