#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kpack {

using Bytes = std::span<const std::byte>;

inline Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

/// Every file that was read, for a depfile.
using FileLog = std::vector<std::filesystem::path>;

/// Protocol buffers and flatbuffers, which most inputs are, cannot be larger.
inline constexpr uint64_t max_file_bytes = uint64_t{2} << 30;

/// Throws an Error if `contents` are what a clone without Git LFS has in place of the file.
void refuse_lfs_pointer(const std::filesystem::path& path, std::string_view contents);

/// Throws an Error that names the file if it is missing, irregular, above `limit` or such a
/// pointer.
std::string read_file(const std::filesystem::path& path, uint64_t limit = max_file_bytes);

/// Replaces a file with the concatenation of `parts`, wholly or not at all. A device or a pipe is
/// written as it is, and "-" is the standard output.
void write_file(const std::filesystem::path& path, const std::vector<Bytes>& parts);

/// A temporary folder, removed with all in it.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  std::string path(std::string_view name) const { return (root_ / name).string(); }
  /// Gives the new file's path.
  std::string write(std::string_view name, std::string_view contents) const;

 private:
  std::filesystem::path root_;
};

}  // namespace kpack
