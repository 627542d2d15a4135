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

/// Makes the inner loops of a tile, whose `rows` of `inputs` lie one after another, fetch the rows
/// of the next tile. The processor foresees little of several short streams that are read side by
/// side.
void prefetch_next_rows(Block& tile, const Tensor& inputs, int64_t rows, int64_t row_elements);

/// Fetches the lines that a tile would write, were it `ahead` elements further on. Stores finish in
/// order, so by themselves they wait for few lines at a time, above all those that another core
/// has.
Block prefetch_outputs(const std::vector<Assignment>& tile, const Dim& ahead);

}  // namespace kpack
