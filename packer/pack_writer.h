#pragma once

#include "packer/support/files.h"
#include "schema/pack_generated.h"

namespace kpack {

inline constexpr uint32_t segment_alignment = 64;

/// Assembles a pack from its segments and the records of its entries.
class PackWriter {
 public:
  /// Gives the segment's number. A vendor's binary is stored once, however often it is added.
  uint32_t add_segment(schema::SegmentKind kind, std::vector<std::byte> bytes);

  /// Throws an Error if the name is taken.
  void add_entry(schema::EntryT entry);

  const schema::IndexT& index() const { return index_; }

  /// The file in pieces, which live until the writer changes.
  std::vector<Bytes> finish();

 private:
  schema::IndexT index_;
  std::vector<std::vector<std::byte>> segments_;
  std::vector<std::byte> head_;
};

}  // namespace kpack
