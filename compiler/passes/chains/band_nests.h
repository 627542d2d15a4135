#pragma once

#include "compiler/passes/analysis/nest.h"
#include "compiler/passes/chains/chain.h"

namespace kpack {

/// A stage's work on one band, and where it goes: scratch memory, or an output of the kernel.
struct BandNest {
  Nest nest;
  Tensor output;
};

/// Bands of one size, side by side along each cut. `Nest::outer` says which of them it is.
struct BandRun {
  Index first;
  Shape counts;
  std::vector<BandNest> stages;
};

struct Bands {
  Shape counts;  ///< Along each cut.
  std::vector<BandRun> runs;
};

/// The shape of one of the stage's bands, where the result's has `steps` along the cuts.
Shape band_shape(const Stage& stage, const Shape& steps);

/// Restates a chain for its whole bands, and for the shorter ones that may follow them. `outputs`
/// stand for `chain.stored()`.
Bands band_nests(const Chain& chain, const std::vector<Tensor>& outputs);

}  // namespace kpack
