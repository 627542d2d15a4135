#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// A tile's part of some rows, such as those that read one panel of weights in turn.
struct RowShare {
  Dim first;
  int64_t count;
  Dim total;
};

/// Makes a tile's inner loops fetch their share of the next panel of packed weights. Memory is then
/// kept busy all the while, and not just for the first tile to read each panel. A tile reads its
/// panel as so many `streams` side by side.
void prefetch_next_panel(Stmts& tile, int64_t panel_elements, int64_t streams,
                         const RowShare& share);

/// Makes the inner loops of a tile, whose `rows` of `inputs` lie one after another, fetch the rows
/// of the next tile. The processor foresees little of several short streams that are read side by
/// side.
void prefetch_next_rows(Stmts& tile, const Tensor& inputs, int64_t rows, int64_t row_elements);

/// Makes a tile's inner loops fetch `fetched`, with `step` as far through its extent as they are
/// through `all` elements of `read`. Earlier tiles have read `before` of those.
void prefetch_in_step(Stmts& tile, const Tensor& read, const Expr& fetched, const Var& step,
                      const Dim& before, int64_t all);

/// Fetches some rows of a square, as they run in memory. The square is `load` over `a` and `b`.
Stmts prefetch_square(const Expr& load, const Var& a, const Var& b, const RowShare& rows);

/// Fetches the lines that hold these vectors, were they `ahead` elements further on.
Stmts prefetch_lines(const std::vector<Expr>& loads, const Dim& ahead);

/// Has each innermost loop of a tile fetch what lies so many elements past its loads of `tensor`.
void prefetch_ahead(Stmts& tile, const Tensor& tensor, int64_t elements);

}  // namespace kpack
