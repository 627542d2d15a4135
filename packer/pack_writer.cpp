#include "packer/pack_writer.h"

#include <algorithm>
#include <cstring>

#include "kpack/abi.h"
#include "packer/support/error.h"
#include "schema/file_header.h"

namespace kpack {

uint32_t PackWriter::add_segment(schema::SegmentKind kind, std::vector<std::byte> bytes) {
  const uint32_t checksum = schema::checksum(bytes.data(), bytes.size());
  for (uint32_t i = 0; i < segments_.size(); ++i) {
    const schema::Segment& known = index_.segments[i];
    if (known.checksum() == checksum && known.kind() == kind && segments_[i] == bytes) return i;
  }
  index_.segments.emplace_back(0, bytes.size(), checksum, kind);
  segments_.push_back(std::move(bytes));
  return static_cast<uint32_t>(segments_.size() - 1);
}

void PackWriter::add_entry(schema::EntryT entry) {
  if (std::ranges::any_of(index_.entries,
                          [&](const auto& other) { return other->name == entry.name; })) {
    throw Error("two entries are named \"{}\"", entry.name);
  }
  index_.entries.push_back(std::make_unique<schema::EntryT>(std::move(entry)));
}

std::vector<Bytes> PackWriter::finish() {
  flatbuffers::FlatBufferBuilder builder;
  const auto serialise = [&] {
    builder.Clear();
    schema::FinishIndexBuffer(builder, schema::Index::Pack(builder, &index_));
  };
  // Offsets lie in structs, so their values do not change the size of the index.
  serialise();
  head_.resize(sizeof(schema::FileHeader) + builder.GetSize());
  static constexpr std::byte padding[segment_alignment] = {};
  std::vector<Bytes> parts = {head_};
  uint64_t end = head_.size();
  for (size_t i = 0; i < segments_.size(); ++i) {
    parts.emplace_back(padding, (segment_alignment - end % segment_alignment) % segment_alignment);
    end += parts.back().size();
    index_.segments[i].mutate_offset(end);
    end += parts.emplace_back(segments_[i]).size();
  }
  serialise();

  schema::FileHeader header = {};
  std::ranges::copy(schema::file_magic, header.magic);
  header.format = schema::format_version;
  header.abi = KPACK_ABI_VERSION;
  header.alignment = segment_alignment;
  header.file_size = end;
  header.index_size = builder.GetSize();
  header.index_checksum = schema::checksum(builder.GetBufferPointer(), builder.GetSize());
  header.header_checksum = schema::checksum(&header, offsetof(schema::FileHeader, header_checksum));
  std::memcpy(head_.data(), &header, sizeof header);
  std::memcpy(head_.data() + sizeof header, builder.GetBufferPointer(), builder.GetSize());
  return parts;
}

}  // namespace kpack
