#include "packer/constant_pool.h"

#include <llvm/Support/xxhash.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "packer/pack_writer.h"

namespace kpack {
namespace {

/// Allocators give a block of this size back to the system as soon as it is freed.
constexpr size_t block_bytes = size_t{32} << 20;

}  // namespace

uint64_t ConstantPool::add(Bytes bytes) {
  const uint64_t hash = llvm::xxh3_64bits(
      llvm::ArrayRef(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()));
  for (auto [known, end] = offsets_.equal_range(hash); known != end; ++known) {
    if (holds(known->second, bytes)) return known->second;
  }
  const size_t alignment = std::min<size_t>(std::bit_ceil(bytes.size()), segment_alignment);
  append(std::vector<std::byte>((alignment - size_ % alignment) % alignment));
  const size_t offset = size_;
  append(bytes);
  offsets_.emplace(hash, offset);
  return offset;
}

bool ConstantPool::holds(size_t offset, Bytes bytes) const {
  if (bytes.size() > size_ - offset) return false;
  while (!bytes.empty()) {
    const Bytes stored = Bytes(blocks_[offset / block_bytes]).subspan(offset % block_bytes);
    const size_t count = std::min(stored.size(), bytes.size());
    if (std::memcmp(stored.data(), bytes.data(), count) != 0) return false;
    offset += count;
    bytes = bytes.subspan(count);
  }
  return true;
}

void ConstantPool::append(Bytes bytes) {
  while (!bytes.empty()) {
    if (size_ % block_bytes == 0) blocks_.emplace_back().reserve(size_ > 0 ? block_bytes : 0);
    const Bytes part = bytes.first(std::min(bytes.size(), block_bytes - size_ % block_bytes));
    blocks_.back().insert(blocks_.back().end(), part.begin(), part.end());
    size_ += part.size();
    bytes = bytes.subspan(part.size());
  }
}

std::vector<std::byte> ConstantPool::take() {
  std::vector<std::byte> all;
  all.reserve(size_);
  for (std::vector<std::byte>& block : blocks_) {
    all.insert(all.end(), block.begin(), block.end());
    std::vector<std::byte>().swap(block);
  }
  *this = {};
  return all;
}

}  // namespace kpack
