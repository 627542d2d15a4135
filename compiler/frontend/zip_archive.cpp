// The offsets are those of PKWARE's APPNOTE.TXT, sections 4.3 and 4.5.3.
#include "compiler/frontend/zip_archive.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>

#include "packer/support/error.h"

namespace kpack {
namespace {

constexpr std::string_view local_header = "PK\3\4";
constexpr std::string_view directory_entry = "PK\1\2";
constexpr std::string_view directory_end = "PK\5\6";
constexpr std::string_view zip64_locator = "PK\6\7";

Error damaged() { return Error("the ZIP archive is damaged or cut short"); }

std::string_view slice(std::string_view bytes, uint64_t at, uint64_t size) {
  if (at > bytes.size() || size > bytes.size() - at) throw damaged();
  return bytes.substr(at, size);
}

template <typename Number>
Number number(std::string_view bytes, uint64_t at) {
  Number value = 0;
  slice(bytes, at, sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

/// The numbers that did not fit in a directory entry's own fields.
std::string_view zip64_field(std::string_view extras) {
  while (extras.size() >= 4) {
    const std::string_view field = slice(extras, 4, number<uint16_t>(extras, 2));
    if (number<uint16_t>(extras, 0) == 1) return field;
    extras.remove_prefix(4 + field.size());
  }
  return {};
}

std::string inflated(std::string_view stored, uint64_t size) {
  // Deflate can do no better, so a larger claim is refused before any memory is taken for it.
  constexpr uint64_t best_ratio = 1032;
  if (size / best_ratio > stored.size()) throw damaged();
  std::string bytes(size, 0);
  z_stream stream = {};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  stream.next_in = reinterpret_cast<const Bytef*>(stored.data());
  stream.next_out = reinterpret_cast<Bytef*>(bytes.data());
  int status = Z_OK;
  while (status == Z_OK) {
    stream.avail_in = std::min<uint64_t>(stored.size() - stream.total_in, UINT32_MAX);
    stream.avail_out = std::min<uint64_t>(size - stream.total_out, UINT32_MAX);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  if (status != Z_STREAM_END || stream.total_out != size) throw damaged();
  return bytes;
}

}  // namespace

ZipArchive::ZipArchive(std::string bytes) : bytes_(std::move(bytes)) {
  const size_t end = bytes_.rfind(directory_end);
  if (end == std::string::npos)
    throw bytes_.starts_with(local_header) ? damaged() : Error("not a ZIP archive");
  uint64_t count = number<uint16_t>(bytes_, end + 10);
  uint64_t at = number<uint32_t>(bytes_, end + 16);
  if (constexpr size_t locator_size = 20;
      end >= locator_size && slice(bytes_, end - locator_size, 4) == zip64_locator) {
    const std::string_view record = slice(bytes_, number<uint64_t>(bytes_, end - 12), 56);
    count = number<uint64_t>(record, 32);
    at = number<uint64_t>(record, 48);
  }
  for (; count > 0; --count) at = read_directory_entry(at);
}

uint64_t ZipArchive::read_directory_entry(uint64_t at) {
  const std::string_view entry = slice(bytes_, at, 46);
  if (!entry.starts_with(directory_entry)) throw damaged();
  const std::string_view name = slice(bytes_, at += entry.size(), number<uint16_t>(entry, 28));
  const std::string_view extras = slice(bytes_, at += name.size(), number<uint16_t>(entry, 30));
  Member member = {.flags = number<uint16_t>(entry, 8),
                   .method = number<uint16_t>(entry, 10),
                   .crc = number<uint32_t>(entry, 16),
                   .size = number<uint32_t>(entry, 24),
                   .stored_size = number<uint32_t>(entry, 20),
                   .offset = number<uint32_t>(entry, 42)};
  uint64_t next_wide = 0;
  for (uint64_t* field : {&member.size, &member.stored_size, &member.offset}) {
    if (*field == UINT32_MAX) *field = number<uint64_t>(zip64_field(extras), 8 * next_wide++);
  }
  members_[std::string(name)] = member;
  return at + extras.size() + number<uint16_t>(entry, 32);
}

std::vector<std::string> ZipArchive::names() const {
  std::vector<std::string> names;
  names.reserve(members_.size());
  for (const auto& [name, member] : members_) names.push_back(name);
  return names;
}

std::string ZipArchive::read(const std::string& name, uint64_t limit) const {
  const Member& member = members_.at(name);
  const bool is_encrypted = (member.flags & 1) != 0;
  if (is_encrypted || (member.method != 0 && member.method != Z_DEFLATED))
    throw Error("it is encrypted, or compressed by a method other than deflate");
  if (member.size > limit)
    throw Error("it has {} bytes, past the limit of {} MiB", member.size, limit >> 20);
  const std::string_view header = slice(bytes_, member.offset, 30);
  if (!header.starts_with(local_header)) throw damaged();
  const uint64_t start =
      member.offset + header.size() + number<uint16_t>(header, 26) + number<uint16_t>(header, 28);
  const std::string_view stored = slice(bytes_, start, member.stored_size);
  std::string bytes = member.method == 0 ? std::string(stored) : inflated(stored, member.size);
  if (crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()) != member.crc)
    throw damaged();
  return bytes;
}

}  // namespace kpack
