#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// An input of a graph, and the output that is its value for the next run.
struct Update {
  size_t input = 0;
  size_t output = 0;
  Shape room;  ///< The input's shape, with the bound of each axis that grows.
  std::vector<int64_t> growing_axes;
  std::string label;
};

/// Makes each such input and output a *store*: a tensor that has the shape `room`, and the value in
/// its first rows. Where the new value starts with rows of the old, the new store is the old one
/// with only the other rows written, which the plan can do in place. Whatever read those rows
/// joined together then reads the new store. Guards keep each new value within its room.
Graph update_in_place(Graph graph, const std::vector<Update>& updates);

}  // namespace kpack
