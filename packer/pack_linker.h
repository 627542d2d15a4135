#pragma once

#include "packer/pack_writer.h"

namespace kpack {

struct NamedPack {
  std::string name;  ///< For messages.
  Bytes bytes;
};

/// Puts every entry of some verified packs into one. Code is copied as it is, and a weight that
/// several of them have is stored once. Throws an Error if two entries have one name.
PackWriter link_packs(const std::vector<NamedPack>& packs);

}  // namespace kpack
