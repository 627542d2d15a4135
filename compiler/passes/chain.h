#pragma once

#include <algorithm>

#include "compiler/ir/tensor.h"

namespace kpack {

struct Stage {
  Tensor tensor;           ///< A Compute.
  std::vector<Var> cut;    ///< Its axes that are cut into bands. Every stage has them in one order.
  Tensor overwriter = {};  ///< A later stage that takes over its memory, if any.
};

/// Computes that one kernel runs in turn, a band at a time. A band is `rows` steps of the last cut
/// axis, at one step of each other. It needs only the same band of earlier stages, so these live in
/// a little scratch memory that stays in the cache, and threads never wait between them.
struct Chain {
  std::vector<Stage> stages;  ///< Producers first. The last is the result.
  int64_t rows = 1;

  const Stage* find(const Tensor& tensor) const {
    const auto stage = std::ranges::find(stages, tensor, &Stage::tensor);
    return stage != stages.end() ? &*stage : nullptr;
  }
};

}  // namespace kpack
