#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

namespace schema {
struct QuantizationT;
}

/// A tensor that an entry keeps from one run to the next. See `StatePart` in the schema.
struct StateTensor {
  std::string name;
  std::vector<uint8_t> first;
  bool is_length = false;
};

/// A graph that the user can run by name.
struct Entry {
  std::string name;
  Graph graph;
  std::vector<std::string> input_names;
  std::vector<std::string> output_names;
  std::shared_ptr<const schema::OpT> op = nullptr;   ///< If it is a single op of a JSON file.
  std::map<std::string, std::string> metadata = {};  ///< The source model's own.
  Var seed = {};                                     ///< What its random ops read, if it has any.
  /// Of its quantised inputs and outputs, by position: the outputs count on from the inputs.
  std::map<size_t, std::shared_ptr<const schema::QuantizationT>> quantizations = {};
  /// After the named inputs, the graph has one more for each of these: its value before a run.
  /// After the named outputs come their values after it, which have the same shapes.
  std::vector<StateTensor> state = {};
};

}  // namespace kpack
