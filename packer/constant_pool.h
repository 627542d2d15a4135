#pragma once

#include <map>
#include <tuple>

#include "packer/support/files.h"

namespace kpack {

/// The constants segment. Equal weights are stored once, whichever kernel or variant has them.
class ConstantPool {
 public:
  /// Gives the offset of a copy of `bytes`.
  uint64_t add(Bytes bytes);

  std::vector<std::byte> take() { return std::move(bytes_); }

 private:
  std::vector<std::byte> bytes_;
  std::multimap<uint64_t, uint64_t> offsets_;  ///< By hash.
};

}  // namespace kpack
