#pragma once

#include <map>

#include "packer/support/files.h"

namespace kpack {

/// The constants segment. Equal weights are stored once, whichever kernel or variant has them.
class ConstantPool {
 public:
  /// Gives the offset of a copy of `bytes`.
  uint64_t add(Bytes bytes);

  /// Leaves the pool empty.
  std::vector<std::byte> take();

 private:
  bool holds(size_t offset, Bytes bytes) const;
  void append(Bytes bytes);

  /// All but the last are full. One vector would hold every weight twice whenever it grew.
  std::vector<std::vector<std::byte>> blocks_;
  size_t size_ = 0;
  std::multimap<uint64_t, uint64_t> offsets_;  ///< By hash.
};

}  // namespace kpack
