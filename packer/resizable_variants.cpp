#include "packer/resizable_variants.h"

#include "packer/pack_reader.h"

namespace kpack {

bool is_resizable_variant(const schema::EntryT& entry, size_t variant) {
  return variant + 1 < entry.variants.size() &&
         entry.variants[variant]->target == entry.variants[variant + 1]->target;
}

PackWriter without_stored_variants(Bytes pack) {
  PackWriter writer;
  const schema::IndexT index = read_index(pack);
  for (const schema::Segment& segment : index.segments) {
    const Bytes bytes = pack.subspan(segment.offset(), segment.size());
    writer.add_segment(segment.kind(), {bytes.begin(), bytes.end()});
  }
  for (const auto& entry : index.entries) {
    for (auto i = std::ssize(entry->variants) - 1; i > 0; --i) {
      if (is_resizable_variant(*entry, static_cast<size_t>(i - 1)))
        entry->variants.erase(entry->variants.begin() + i);
    }
    writer.add_entry(std::move(*entry));
  }
  return writer;
}

}  // namespace kpack
