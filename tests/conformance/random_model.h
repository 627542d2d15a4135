#pragma once

#include "tests/loaded_pack.h"

namespace kpack::test {

/// A small graph of awkward shapes, with inputs for it. The same seed gives the same one.
struct RandomModel {
  explicit RandomModel(uint32_t seed, int node_count = 7);

  /// The same graph, with some dims of its inputs symbolic.
  Model with_symbolic_dims() const;
  /// The same graph, with some dims symbolic, and at most `scale` times as long as they are.
  Model with_bounded_dims(double scale) const;
  /// Puts a few NaNs, infinities and negative zeros into its float inputs.
  void add_special_values();
  std::string text() const;

  Model model;
  std::vector<Array> inputs;
  uint32_t seed;
};

}  // namespace kpack::test
