#pragma once

#include "packer/keys.h"
#include "packer/support/files.h"

namespace kpack {

/// A verified pack with this key's signature, in place of any that it had. The same pack and key
/// always give the same bytes.
std::vector<std::byte> sign_pack(Bytes pack, const PrivateKey& key);

}  // namespace kpack
