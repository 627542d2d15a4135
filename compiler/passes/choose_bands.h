#pragma once

#include <map>

#include "compiler/codegen/target.h"
#include "compiler/passes/accesses.h"
#include "compiler/passes/chain.h"

namespace kpack {

/// The most that a kernel's scratch memory adds to the stack.
inline constexpr int64_t max_scratch_bytes = 64 << 10;

/// Sizes the bands of a chain. They must be small enough for the cache and for threads to share
/// out, and large enough that tiles still reuse what they load.
class BandChooser {
 public:
  explicit BandChooser(const Target& target) : target_(target) {}

  /// Picks from the axes that `chain` could cut. Gives nothing if its stages do better apart.
  std::optional<Chain> choose(Chain chain);

 private:
  const Workload& work_of(const Stage& stage);
  bool has_weights(const Chain& chain);
  bool can_cut(const Stage& stage, bool has_axes_left);
  double cycles_of(const Chain& chain);
  double least_rows(const Chain& chain);
  double bytes_reread(const Chain& chain);
  double most_rows(const Chain& chain);

  const Target& target_;
  std::map<Tensor, Workload> workloads_;
};

}  // namespace kpack
