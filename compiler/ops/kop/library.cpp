// Reading .kop files as a whole, and making entries of their ops.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <set>
#include <sstream>

#include "compiler/ops/kop/functions.h"
#include "compiler/ops/kop/ops.h"

namespace kpack::kop {
namespace {

constexpr uint64_t max_file_size = 1 << 20;

/// Follows calls, to find those that are unknown, recursive or too many.
class CallChecker {
 public:
  CallChecker(const Library& library, std::vector<std::string>& errors)
      : library_(library), errors_(errors) {}

  /// What one use of an op expands to.
  struct Expansion {
    size_t ops = 1;
    int levels = 0;
  };

  Expansion check(const Definition& op) {
    if (known_.contains(op.name)) return known_[op.name];
    open_.insert(op.name);
    Expansion expansion;
    for (const Statement& statement : op.body) check(op, statement.value, expansion);
    open_.erase(op.name);
    if (expansion.ops <= max_nodes && expansion.levels <= max_nesting)
      return known_[op.name] = expansion;
    errors_.push_back(op.place.describe(
        expansion.ops > max_nodes
            ? fmt::format("its calls expand past the limit of {} ops", max_nodes)
            : fmt::format("its calls nest past the limit of {} levels", max_nesting)));
    return known_[op.name] = {};
  }

 private:
  void check(const Definition& op, const Term& term, Expansion& expansion) {
    for (const Term& operand : term.operands) check(op, operand, expansion);
    const std::string& name = term.text;
    const auto report = [&](const std::string& message) {
      errors_.push_back(term.place.describe(message));
    };
    if (term.kind == Term::Kind::reduction &&
        !std::set<std::string>{"sum", "product", "max", "min", "argmax", "argmin"}.contains(name)) {
      report(fmt::format("\"{}\" is not sum, product, max, min, argmax or argmin", name));
    }
    if (term.kind != Term::Kind::call || is_function(name) || dtype_named(name) ||
        op.type_parameters.contains(name))
      return;
    if (open_.contains(name)) {
      report(fmt::format("this call to {} is recursive", name));
    } else if (std::ssize(open_) > max_nesting) {
      report(fmt::format("calls nest past the limit of {} levels", max_nesting));
    } else if (library_.contains(name)) {
      const Expansion callee = check(library_.at(name));
      expansion = {expansion.ops + callee.ops, std::max(expansion.levels, callee.levels + 1)};
    } else if (find_builtin(name) == nullptr) {
      report(fmt::format("there is no function or op \"{}\"", name));
    }
  }

  const Library& library_;
  std::vector<std::string>& errors_;
  std::set<std::string> open_;
  std::map<std::string, Expansion> known_;
};

template <typename Number>
std::vector<Number> parse_numbers(const std::string& name, const std::string& text) {
  std::vector<Number> numbers;
  std::istringstream items(text == "true" ? "1" : text == "false" ? "0" : text);
  for (std::string item; std::getline(items, item, ',');) {
    const auto [end, problem] =
        std::from_chars(item.data(), item.data() + item.size(), numbers.emplace_back());
    if (problem != std::errc() || *end != 0)
      throw Error("--attr {}: \"{}\" is not a number of its type", name, item);
  }
  return numbers;
}

TensorSpec spec_of(const Definition& op, const Parameter& input,
                   const std::map<std::string, DType>& types) {
  TensorSpec spec;
  spec.name = input.name;
  const auto choices = op.type_parameters.find(input.type);
  spec.dtype = choices == op.type_parameters.end() ? dtype_named(input.type).value()
               : types.contains(input.type)        ? types.at(input.type)
               : choices->second.empty()           ? DType::float32
                                                   : choices->second[0];
  if (!input.dims.empty() && input.dims[0].kind == Term::Kind::ellipsis) return spec;
  for (spec.shape.emplace(); const Term& dim : input.dims)
    spec.shape->push_back({1, std::nullopt, dim.kind == Term::Kind::name ? dim.text : ""});
  for (size_t axis = 0; axis < input.dims.size(); ++axis) {
    if (input.dims[axis].kind == Term::Kind::integer)
      (*spec.shape)[axis] =
          DimSpec::fixed(parse_numbers<int64_t>(input.name, input.dims[axis].text)[0]);
  }
  return spec;
}

}  // namespace

const OpDefinition* find_builtin(const std::string& name) {
  const OpDefinition* onnx = OpTable::builtin().find(Dialect::onnx, name);
  return onnx != nullptr ? onnx : OpTable::builtin().find(Dialect::ascend, name);
}

Library read_library(const std::vector<std::string>& paths, FileLog& files) {
  Library library;
  std::vector<std::string> errors;
  for (const std::string& path : paths)
    parse({path, read_file(files.emplace_back(path), max_file_size)}, library, errors);
  CallChecker checker(library, errors);
  for (const auto& [name, op] : library) checker.check(op);
  if (!errors.empty()) throw Error("{}", fmt::join(errors, "\n"));
  return library;
}

std::vector<Model> standalone_models(const Library& library,
                                     const std::map<std::string, DType>& types,
                                     const std::map<std::string, std::string>& attributes) {
  if (library.empty()) throw Error("the .kop files define no op");
  std::vector<Model> models;
  std::set<std::string> known;
  for (const auto& [name, op] : library) {
    ModelGraph& graph = models.emplace_back(Model{name, op.place.source->path, {}}).graph;
    Node& node = graph.nodes.emplace_back();
    node.dialect = Dialect::custom;
    node.type = node.label = name;
    for (const Parameter& input : op.inputs)
      node.inputs.push_back(graph.inputs.emplace_back(spec_of(op, input, types)).name);
    for (const Parameter& output : op.outputs) {
      TensorSpec& spec = graph.declared[node.outputs.emplace_back(output.name)] =
          spec_of(op, output, types);
      spec.shape.reset();
    }
    graph.outputs = node.outputs;
    for (const auto& [parameter, choices] : op.type_parameters) known.insert(parameter);
    for (const Parameter& attribute : op.attributes) {
      known.insert(attribute.name);
      const auto given = attributes.find(attribute.name);
      if (given == attributes.end()) continue;
      node.attributes[attribute.name] =
          attribute.type == "float" ? Attribute(parse_numbers<double>(given->first, given->second))
                                    : parse_numbers<int64_t>(given->first, given->second);
    }
  }
  const auto check_used = [&](const auto& settings) {
    for (const auto& [name, value] : settings) {
      if (!known.contains(name))
        throw Error("no op has a type parameter or an attribute \"{}\"", name);
    }
  };
  check_used(types);
  check_used(attributes);
  return models;
}

}  // namespace kpack::kop
