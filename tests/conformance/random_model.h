#pragma once

#include "tests/loaded_pack.h"

namespace kpack::test {

/// A small graph of awkward shapes, with inputs for it. The same seed gives the same one.
struct RandomModel {
  explicit RandomModel(uint32_t seed, int node_count = 7);

  /// The same graph, with some dims of its inputs symbolic.
  Model with_symbolic_dims() const;
  std::string text() const;

  Model model;
  std::vector<Array> inputs;
  uint32_t seed;
};

}  // namespace kpack::test
