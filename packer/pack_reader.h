#pragma once

#include "packer/support/files.h"
#include "schema/pack_generated.h"

namespace kpack {

/// Unpacks the index of a pack that `kpack_open` has accepted. Throws an Error if it is malformed.
schema::IndexT read_index(Bytes pack);

}  // namespace kpack
