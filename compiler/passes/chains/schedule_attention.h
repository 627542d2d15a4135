#pragma once

#include "compiler/passes/chains/find_attention.h"
#include "compiler/passes/chains/schedule_kernels.h"

namespace kpack {

/// The form as it will be swept, or nothing if its steps do better as an ordinary chain.
std::optional<AttentionForm> fit_for_sweeping(AttentionForm form, const Target& target);

/// The kernel of a chain that is an attention, with a version for few queries and one for many if
/// its dims allow both. Few queries leave too few bands for the threads, so their keys are cut into
/// spans. A kernel before that one then sweeps the spans, and leaves it only their sums to join.
std::vector<ScheduledKernel> schedule_attention(const Chain& chain, const Target& target);

}  // namespace kpack
