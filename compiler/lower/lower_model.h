#pragma once

#include <set>

#include "compiler/frontend/kop_syntax.h"
#include "compiler/ir/entry.h"

namespace kpack {

struct Accelerator;

/// An input that is state, and the tensor whose value it has in the next run.
struct StateLink {
  std::string input;
  std::string output;
  std::string first;  ///< Its value in the first run, if the model gives one.
};

/// What the user says about inputs on the command line.
struct InputOverrides {
  std::map<std::string, DimSpec> dims;
  std::map<std::string, ShapeSpec> shapes;
  std::map<std::string, Array> constants;
  /// By model. Those tensors are the last inputs and outputs of its graph.
  std::map<std::string, std::vector<StateLink>> state = {};
};

/// Where ops come from, if not from the built-in table.
struct Placement {
  std::set<std::string> externals;           ///< Op types that the application implements.
  const Accelerator* accelerator = nullptr;  ///< If set, ops go to kernels for this device.
  bool allows_fallback = false;              ///< An op that has none may run on the CPU.
  const kop::Library* library = nullptr;     ///< The user's own definitions.
};

/// Turns each model into tensor expressions, by the definitions of its ops. One Error reports
/// every unsupported op, and an override that matches nothing is an Error too.
std::vector<Entry> lower_models(const std::vector<Model>& models,
                                const InputOverrides& overrides = {},
                                const Placement& placement = {}, FileLog* files = nullptr);

}  // namespace kpack
