// An entry may have two variants for a target: a resizable one, and then one for the shapes that
// its file stores. A runtime selects the second.
#pragma once

#include "packer/pack_writer.h"

namespace kpack {

bool is_resizable_variant(const schema::EntryT& entry, size_t variant);

/// A copy of a verified pack in which a runtime selects the resizable variants.
PackWriter without_stored_variants(Bytes pack);

}  // namespace kpack
