#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace kpack {

/// Reads a ZIP file as NumPy writes one: stored or deflated, with or without ZIP64's sizes.
class ZipArchive {
 public:
  /// Throws an Error if its directory is missing or damaged.
  explicit ZipArchive(std::string bytes);

  std::vector<std::string> names() const;

  /// Throws an Error if the member is damaged, or would be larger than `limit`.
  std::string read(const std::string& name, uint64_t limit) const;

 private:
  struct Member {
    uint16_t flags;
    uint16_t method;
    uint32_t crc;
    uint64_t size;
    uint64_t stored_size;
    uint64_t offset;
  };

  /// Gives where the next one starts.
  uint64_t read_directory_entry(uint64_t at);

  std::string bytes_;
  std::map<std::string, Member> members_;
};

}  // namespace kpack
