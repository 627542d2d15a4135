#pragma once

#include "compiler/lower/entry_inputs.h"

namespace kpack {

/// Finds what the dims of an entry's state are, over several tries at lowering it. A dim that an
/// input has too is that input's. Any other is a *length*, which the state itself holds, unless a
/// try shows that the model ties it to a number or to an input's dim.
class StateDims {
 public:
  /// The state is the last of the graph's inputs, and its new values follow the named outputs.
  StateDims(const Model& model, const InputOverrides& overrides);

  /// Gives the state's inputs those dims, at the start of a try.
  void open(std::vector<Tensor>& inputs, Symbols& symbols);

  /// Whether a finished try has tied a dim.
  bool learn(const Graph& graph);

  /// The most that a dim of the state can be. It is an Error if nothing bounds it.
  int64_t bound_of(const Var& dim, bool grows) const;

  const std::vector<StateLink>& links() const { return links_; }
  /// Where the new values start among the graph's outputs.
  size_t first_output() const;

 private:
  int64_t most_of(const Atom& dim) const;
  void note_bound(const Atom& dim, const std::string& output, size_t axis);

  const ModelGraph& graph_;
  std::vector<StateLink> links_;
  const InputOverrides& overrides_;
  std::map<std::string, int64_t> bounds_;  ///< As the user gave them, by the dims' names.
  std::map<std::string, DimSpec> ties_;    ///< Each is fixed, or has the name of an input's dim.
};

}  // namespace kpack
