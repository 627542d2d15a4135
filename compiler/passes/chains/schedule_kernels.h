#pragma once

#include "compiler/passes/chains/find_chains.h"
#include "compiler/passes/schedule/choose_schedule.h"

namespace kpack {

/// Bands of one size, side by side along each cut. `Nest::outer` says which of them it is.
struct BandRun {
  Index first;
  Shape counts;
  std::vector<ScheduledNest> nests;  ///< They write to scratch memory, or to the kernel's outputs.
};

/// A chain with all its choices made. A lone Compute is a chain of one stage and one band.
struct ScheduledKernel {
  Chain chain;
  std::vector<Tensor> outputs;  ///< They stand for `chain.stored()`.
  Shape band_counts;            ///< Along each cut.
  std::vector<BandRun> runs;    ///< The whole bands, and the shorter ones that may follow them.

  Origin origin() const;
  Cost cost() const;
};

struct Schedules {
  std::vector<ScheduledKernel> kernels;  ///< Producers first.
  std::map<Tensor, size_t> by_result;
};

/// Schedules every Compute that a run needs: those of the graph and of the graphs inside it, and
/// the packed copies that their schedules ask for.
Schedules schedule_kernels(const Graph& graph, const Chains& chains, const Target& target);

/// Each kernel's choices and their estimated cost.
std::string to_string(const Schedules& schedules);

}  // namespace kpack
