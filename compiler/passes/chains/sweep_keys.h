#pragma once

#include "compiler/passes/chains/band_builder.h"
#include "compiler/passes/chains/find_attention.h"

namespace kpack {

/// A key counts as shut out if its mask is this far below both 0 and a score that has been seen.
/// That takes in the lowest float16, and leaves a weight of 0 unless a product makes up the gap.
inline constexpr double shut_out_gap = 32768;

/// The queries and keys that one band of an attention works on.
struct AttentionBand {
  Index batch;
  Dim first_query;
  Dim queries = 1;
  /// `queries` at most. If that is above 1 they fill the lanes, and otherwise a key's depth does.
  int64_t width = 1;
  Dim first_key;
  Dim end_key;
};

/// Scratch memory that sums up the keys of a band, for each head of the group and each query.
struct KeySums {
  Tensor peaks;   ///< The largest score, or else the lowest number.
  Tensor totals;  ///< Of `exp(score - peak)`.
  Tensor sums;    ///< Of the values, each times that. It has the features too.
};

/// Takes the band's keys a block at a time, so that only one block of scores ever exists, and skips
/// those that the mask shuts out. Keys and values are read where they lie, once for all heads.
KeySums sweep_keys(const AttentionForm& form, const AttentionBand& band, BandBuilder& builder);

/// Roughly, for a band of this width.
int64_t sweep_scratch_bytes(const AttentionForm& form, int64_t width);

}  // namespace kpack
