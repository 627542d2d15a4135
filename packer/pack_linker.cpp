#include "packer/pack_linker.h"

#include "packer/pack_reader.h"
#include "packer/support/error.h"
#include "schema/file_header.h"

namespace kpack {

void link_pack(PackWriter& writer, Bytes pack) {
  const uint32_t alignment = reinterpret_cast<const schema::FileHeader*>(pack.data())->alignment;
  if (alignment > segment_alignment)
    throw Error("the pack is aligned to {} bytes, which needs a newer kpack to link", alignment);

  const schema::IndexT index = read_index(pack);
  std::vector<uint32_t> numbers;
  for (const schema::Segment& segment : index.segments) {
    const Bytes bytes = pack.subspan(segment.offset(), segment.size());
    numbers.push_back(writer.add_segment(segment.kind(), {bytes.begin(), bytes.end()}));
  }
  const auto renumber = [&](uint32_t& segment) {
    if (segment >= numbers.size()) throw Error("the pack's index is malformed");
    segment = numbers[segment];
  };
  for (const auto& entry : index.entries) {
    for (const auto& variant : entry->variants) {
      renumber(variant->code_segment);
      renumber(variant->constants_segment);
      for (const auto& kernel : variant->kernels) {
        if (kernel->tbe) renumber(kernel->tbe->segment);
      }
    }
    writer.add_entry(std::move(*entry));
  }
}

}  // namespace kpack
