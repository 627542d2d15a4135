#include "packer/pack_reader.h"

#include "packer/support/error.h"
#include "schema/file_header.h"

namespace kpack {

schema::IndexT read_index(Bytes pack) {
  const auto& header = *reinterpret_cast<const schema::FileHeader*>(pack.data());
  const auto* start = reinterpret_cast<const uint8_t*>(&header + 1);
  flatbuffers::Verifier verifier(start, header.index_size);
  if (!schema::VerifyIndexBuffer(verifier))
    throw Error("the pack is damaged: its index is malformed");
  schema::IndexT index;
  schema::GetIndex(start)->UnPackTo(&index);
  return index;
}

}  // namespace kpack
