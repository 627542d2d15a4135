#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// A tile's place among the rows that read one panel of weights in turn.
struct RowShare {
  Dim first;
  int64_t count;
  Dim total;
};

/// Makes a tile's inner loops fetch their share of the next panel of packed weights. Memory is then
/// kept busy all the while, and not just for the first tile to read each panel.
void prefetch_next_panel(Block& tile, int64_t panel_elements, const RowShare& share);

}  // namespace kpack
