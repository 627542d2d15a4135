#pragma once

#include "compiler/passes/schedule/choose_schedule.h"

namespace kpack {

/// A loop inside a band, around its nests from `first` to before `last`. They may mention `var`,
/// in their extents too.
struct BandLoop {
  Var var;
  Dim begin;
  Dim end;
  size_t first = 0;
  size_t last = 0;
};

/// Bands of one size, side by side along each cut. `Nest::outer` says which of them it is.
struct BandRun {
  Index first;
  Shape counts;
  std::vector<ScheduledNest> nests;  ///< They write to scratch memory, or to the kernel's outputs.
  std::vector<BandLoop> loops = {};  ///< In the order that they start.
};

/// One way to make all of a kernel's results. A kernel may hold several, of which its dims pick
/// one when it runs.
struct Version {
  Dim condition = 1;  ///< It is 1 where this version runs, and otherwise 0.
  /// Threads share out its bands. Without bands it has one run, and they share out each nest.
  bool has_bands = false;
  Shape band_counts;          ///< Along each cut.
  std::vector<BandRun> runs;  ///< The whole bands, and the shorter ones that may follow them.
  Cost cost;

  /// Sets `cost` to that of every nest in every band.
  void add_up_cost() {
    cost = {};
    for (const BandRun& run : runs) {
      for (const ScheduledNest& nest : run.nests) {
        cost.operations = cost.operations + nest.cost.operations * volume(run.counts);
        cost.cycles = cost.cycles + nest.cost.cycles * volume(run.counts);
      }
    }
  }
};

}  // namespace kpack
