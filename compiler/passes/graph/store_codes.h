#pragma once

#include "compiler/passes/graph/coded.h"

namespace kpack {

/// A `Coded` whose parts are each read from a constant of the fewest bytes.
struct StoredCodes : Coded {
  /// The same, with `index` for the axes of the tensor that it stands for.
  StoredCodes at(const Index& index) const;

  std::vector<Var> axes;
  int64_t per_word = 1;  ///< More than 1 if several codes share a uint32.
  int64_t block = 1;     ///< Neighbours along the chosen axis that have the same parameters.
};

/// Gives nothing if that would save little. `axis` comes last in each constant.
///
/// Codes of 2 and 4 bits go into words, as bytes do if `wants_words`. Code `j` of a word lies in
/// its byte `j % 4`, so that a shift and a mask leave four neighbours in the four bytes, which is
/// what a dot product takes.
std::optional<StoredCodes> store_codes(const Coded& coded, const Tensor& tensor, size_t axis,
                                       bool wants_words);

}  // namespace kpack
