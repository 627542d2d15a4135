#include "packer/constant_pool.h"

#include <llvm/Support/xxhash.h>

#include <algorithm>
#include <bit>

#include "packer/pack_writer.h"

namespace kpack {

uint64_t ConstantPool::add(Bytes bytes) {
  const uint64_t hash = llvm::xxh3_64bits(
      llvm::ArrayRef(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()));
  for (auto [known, end] = offsets_.equal_range(hash); known != end; ++known) {
    const Bytes stored = Bytes(bytes_).subspan(known->second);
    if (stored.size() >= bytes.size() && std::ranges::equal(stored.first(bytes.size()), bytes))
      return known->second;
  }
  const size_t alignment = std::min<size_t>(std::bit_ceil(bytes.size()), segment_alignment);
  const size_t offset = (bytes_.size() + alignment - 1) / alignment * alignment;
  bytes_.resize(offset);
  bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
  offsets_.emplace(hash, offset);
  return offset;
}

}  // namespace kpack
