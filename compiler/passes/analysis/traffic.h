#pragma once

#include <map>

#include "compiler/ir/kernel.h"

namespace kpack {

/// An estimate of what one launch loads from and stores to a tensor, in bytes.
struct Traffic {
  double moved = 0;
  double missed = 0;  ///< The part that a cache could not serve.
};

std::map<Tensor, Traffic> traffic_of(const Kernel& kernel, double cache_bytes);

}  // namespace kpack
