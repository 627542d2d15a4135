#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// Makes a tile's inner loops fetch their share of the next panel of packed weights. `count` tiles
/// read the present panel in turn, so memory is kept busy all the while, and not just for the
/// first.
void prefetch_next_panel(Block& tile, int64_t panel_elements, const Dim& number, int64_t count);

}  // namespace kpack
