#pragma once

#include "compiler/passes/analysis/accesses.h"

namespace kpack {

/// The weights of a product, if it reads each of them only once. Otherwise null.
inline const Access* streamed_weights(const Nest& nest, const Workload& work, const Var& lane) {
  const Operands operands(work, lane);
  if (!operands.is_contraction()) return nullptr;
  const Access* weights = operands.vectors[0];
  return weights->tensor()->is_constant && reuse_of(*weights, nest) == 1 ? weights : nullptr;
}

/// The work of widening narrow weights keeps the processor from reaching their loads early, so the
/// kernel fetches them ahead itself. That is quickest as one long stream.
inline bool needs_fetching(const Access& weights, const Workload& work) {
  return weights.load.dtype() != work.reductions[0].dtype();
}

}  // namespace kpack
