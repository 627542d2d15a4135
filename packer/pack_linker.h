#pragma once

#include "packer/pack_writer.h"

namespace kpack {

/// Adds every entry of a verified pack, with its segments. Its code and weights are
/// copied as they are. Throws an Error if an entry's name is taken.
void link_pack(PackWriter& writer, Bytes pack);

}  // namespace kpack
