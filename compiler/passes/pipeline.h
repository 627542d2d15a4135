#pragma once

#include "compiler/passes/plan/describe_variant.h"

namespace kpack {

struct PassOptions {
  size_t streams = 1;
  bool avoids_winograd = false;
  std::optional<int64_t> max_arena;
};

schema::VariantT compile_entry(const Entry& entry, const PassOptions& options, const Pools& pools);

}  // namespace kpack
