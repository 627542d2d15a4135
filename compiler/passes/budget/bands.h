#pragma once

#include "compiler/passes/budget/steps.h"

namespace kpack {

/// A step's result, cut into bands of whole rows that follow each other in memory.
struct Bands {
  /// Into about `wanted` of them, or as near to that as its rows allow.
  Bands(const Step& step, int64_t wanted);

  /// A sheet is all the rows for one index of the axes before `axis`, such as one image of a batch.
  /// Its last band may be short.
  int64_t per_sheet() const { return ceil_ratio(extent, rows); }
  int64_t count() const { return sheets * per_sheet(); }
  /// In bytes. The band after the last starts at the result's end.
  int64_t start(int64_t band) const {
    return (band / per_sheet() * extent + band % per_sheet() * rows) * row_bytes;
  }

  size_t axis = 0;  ///< It counts the rows.
  int64_t sheets = 1;
  int64_t extent = 1;  ///< Of that axis.
  int64_t rows = 1;    ///< In a whole band.
  int64_t row_bytes = 1;

  /// The bytes of an operand that matter at each band. Both lists only ever rise.
  struct Need {
    size_t buffer;
    std::vector<int64_t> from;   ///< No band from this one on reads below it. It has one more item.
    std::vector<int64_t> until;  ///< No band up to this one reads it, or above.
  };
  std::vector<Need> needs;
};

}  // namespace kpack
