#include "compiler/frontend/tflite_state.h"

#include <algorithm>
#include <utility>

#include "packer/support/error.h"

namespace kpack {
namespace {

/// The inputs that an op overwrites, in the order of the extra outputs that stand for that.
std::vector<size_t> updated_inputs(const Node& node) {
  if (node.type == "UNIDIRECTIONAL_SEQUENCE_LSTM") return {18, 19};
  return node.type == "SVDF" ? std::vector<size_t>{4} : std::vector<size_t>{};
}

bool is_assignment(const Node& node) {
  return node.dialect == Dialect::tflite && node.type == "ASSIGN_VARIABLE";
}

/// The tensors that hold a variable before a run, and so far.
struct Variable {
  std::string before;
  std::string after;
  bool has_first_value;
};

class Resolver {
 public:
  Resolver(ModelGraph& graph, const std::set<std::string>& variable_tensors)
      : graph_(graph), variable_tensors_(variable_tensors) {}

  void run() {
    for (Node& node : std::exchange(graph_.nodes, {})) within(node.label, [&] { resolve(node); });
    for (std::string& output : graph_.outputs) output = latest(output);
    for (const auto& [before, after, has_first_value] : variables_) {
      if (!has_first_value) within(before, [&] { reset(before); });
      add_node("ASSIGN_VARIABLE", before, {before, after}, {});
    }
  }

 private:
  /// A variable tensor's name, or a resource's container and name.
  using Key = std::vector<std::string>;

  void resolve(Node& node) {
    const std::string type = node.dialect == Dialect::tflite ? node.type : "";
    if (type == "VAR_HANDLE") {
      const auto text = [&](const char* name) {
        return std::get<std::vector<std::string>>(node.attributes.at(name))[0];
      };
      handles_[operand(node.outputs, 0)] = {text("container"), text("shared_name")};
    } else if (type == "ASSIGN_VARIABLE") {
      const std::string value = latest(operand(node.inputs, 1));
      resource(node, value).after = value;
    } else if (type == "READ_VARIABLE") {
      const std::string& result = operand(node.outputs, 0);
      copy(node.label, resource(node, result).after, result);
    } else if (type == "CALL_ONCE") {
      for (Variable& variable : variables_) {
        if (variable.after == variable.before) continue;
        variable.has_first_value = true;
        copy(node.label, std::exchange(variable.after, variable.before), variable.before);
      }
    } else {
      thread_through(node);
      graph_.nodes.push_back(node);
    }
  }

  static const std::string& operand(const std::vector<std::string>& tensors, size_t i) {
    if (i >= tensors.size() || tensors[i].empty()) throw Error("a tensor is missing");
    return tensors[i];
  }

  void add_node(const std::string& type, const std::string& label, std::vector<std::string> inputs,
                std::vector<std::string> outputs) {
    graph_.nodes.push_back(
        {Dialect::tflite, type, label, 0, std::move(inputs), std::move(outputs), {}, {}, {}});
  }

  void copy(const std::string& label, const std::string& from, const std::string& to) {
    add_node("RESHAPE", label, {from}, {to});
  }

  /// Fills it with what stands for zero.
  void reset(const std::string& variable) {
    TensorSpec zero = graph_.declared.at(variable);
    if (zero.dtype == DType::none) throw Error("the type {} is not supported", zero.foreign_type);
    const int64_t value = zero.dtype == DType::int8 ? zero.quantization.zero_points[0] : 0;
    zero.shape.emplace();
    const std::string& name = declare_distinct(graph_, zero).name;
    graph_.constants[name] = Array::of(zero.dtype, std::vector{value}).reshaped({});
    add_node("BROADCAST_TO", variable, {name}, {variable});
  }

  void thread_through(Node& node) {
    const std::vector<std::string> inputs = node.inputs;
    for (std::string& input : node.inputs) input = latest(input);
    if (node.type == "SignalFilterBankSpectralSubtraction")
      add_hidden_variable(node, operand(node.outputs, 1));
    if (node.dialect != Dialect::tflite) return;
    for (size_t output = 1; const size_t input : updated_inputs(node)) {
      node.outputs.resize(++output);
      if (input >= inputs.size() || !variable_tensors_.contains(inputs[input])) continue;
      node.outputs.back() = declare_distinct(graph_, graph_.declared.at(inputs[input])).name;
      variable_tensor(inputs[input]).after = node.outputs.back();
    }
  }

  /// For an op that remembers one of its outputs: the one before becomes its last input.
  void add_hidden_variable(Node& node, const std::string& output) {
    Variable& memory = variable_tensor(declare_distinct(graph_, graph_.declared.at(output)).name);
    node.inputs.push_back(std::exchange(memory.after, output));
  }

  std::string latest(const std::string& tensor) {
    return variable_tensors_.contains(tensor) ? variable_tensor(tensor).after : tensor;
  }

  Variable& variable_tensor(const std::string& name) {
    return variable({name}, [&] { return name; });
  }

  /// A resource has the type and shape of the first tensor that is read from it or written to it.
  Variable& resource(const Node& node, const std::string& like) {
    const auto handle = handles_.find(operand(node.inputs, 0));
    if (handle == handles_.end()) throw Error("its variable does not come from a VAR_HANDLE");
    return variable(handle->second, [&] {
      TensorSpec spec = graph_.declared.at(like);
      spec.name = handle->second.back();
      return declare_distinct(graph_, spec).name;
    });
  }

  Variable& variable(const Key& key, const std::function<std::string()>& first_tensor) {
    const auto [known, is_new] = positions_.try_emplace(key, variables_.size());
    if (is_new) {
      const std::string name = first_tensor();
      variables_.push_back({name, name, graph_.constants.contains(name)});
    }
    return variables_[known->second];
  }

  ModelGraph& graph_;
  const std::set<std::string>& variable_tensors_;
  std::map<std::string, Key> handles_;
  std::vector<Variable> variables_;
  std::map<Key, size_t> positions_;
};

}  // namespace

const TensorSpec& declare_distinct(ModelGraph& graph, TensorSpec spec) {
  while (spec.name.empty() || graph.declared.contains(spec.name))
    spec.name += fmt::format("_{}", graph.declared.size());
  return graph.declared.emplace(spec.name, spec).first->second;
}

void resolve_variables(ModelGraph& graph, const std::set<std::string>& variable_tensors) {
  Resolver(graph, variable_tensors).run();
}

bool has_state(const ModelGraph& graph) { return std::ranges::any_of(graph.nodes, is_assignment); }

std::vector<OpenVariable> open_variables(ModelGraph& graph) {
  std::vector<OpenVariable> variables;
  for (const Node& assignment : graph.nodes) {
    if (!is_assignment(assignment)) continue;
    const std::string& before = assignment.inputs[0];
    const TensorSpec& spec = graph.inputs.emplace_back(graph.declared.at(before));
    const std::string& first = declare_distinct(graph, spec).name;
    variables.push_back({before, assignment.inputs[1], first});
    if (auto stored = graph.constants.extract(before)) graph.constants[first] = stored.mapped();
    for (Node& node : graph.nodes) std::ranges::replace(node.outputs, before, first);
  }
  return variables;
}

void carry_state(ModelGraph& graph) {
  for (const OpenVariable& variable : open_variables(graph))
    graph.outputs.push_back(variable.after);
}

}  // namespace kpack
