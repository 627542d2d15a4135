#pragma once

#include "compiler/passes/chain.h"
#include "compiler/passes/nest.h"

namespace kpack {

/// A stage's work on one band, and where it goes: scratch memory, or for the last stage `result`.
struct BandNest {
  Nest nest;
  Tensor output;
};

/// Bands of one size, side by side along the last cut axis. `Nest::outer` says which band it is.
struct BandRun {
  Dim first;
  Dim count;
  std::vector<BandNest> stages;
};

struct Bands {
  Shape counts;  ///< Along each cut axis; {1} if there is none.
  std::vector<BandRun> runs;
};

/// Restates a chain for its whole bands, and for the shorter one that may follow them.
Bands band_nests(const Chain& chain, const Tensor& result);

}  // namespace kpack
