#include "compiler/driver/keep_tensors.h"

#include <fmt/format.h>
#include <llvm/ADT/StringRef.h>

#include <algorithm>
#include <set>

#include "packer/support/error.h"

namespace kpack {
namespace {

using Names = std::set<std::string>;

/// Those of the graph itself. A tensor inside a loop, a branch or a function has no single value.
Names tensors_of(const ModelGraph& graph) {
  Names names;
  for (const TensorSpec& input : graph.inputs) names.insert(input.name);
  for (const auto& [name, value] : graph.constants) names.insert(name);
  for (const Node& node : graph.nodes) names.insert(node.outputs.begin(), node.outputs.end());
  names.erase("");
  return names;
}

/// The node of `graph` that has the tensor in one of its subgraphs, or null.
const Node* find_holder(const ModelGraph& graph, const std::string& name) {
  for (const Node& node : graph.nodes) {
    for (const auto& [key, attribute] : node.attributes) {
      const auto* body = std::get_if<std::shared_ptr<const ModelGraph>>(&attribute);
      if (body != nullptr && (tensors_of(**body).contains(name) || find_holder(**body, name)))
        return &node;
    }
  }
  return nullptr;
}

std::vector<std::string> nearest_names(const std::vector<Names>& tensors, const std::string& name) {
  constexpr size_t shown = 5;
  std::set<std::pair<unsigned, std::string>> ranked;
  for (const Names& names : tensors) {
    for (const std::string& each : names)
      ranked.emplace(llvm::StringRef(each).edit_distance_insensitive(name), each);
  }
  std::vector<std::string> nearest;
  for (const auto& [distance, each] : ranked) {
    if (nearest.size() < shown) nearest.push_back('"' + each + '"');
  }
  return nearest;
}

[[noreturn]] void refuse(const std::vector<Model>& models, const std::vector<Names>& tensors,
                         const std::string& name) {
  for (const Model& model : models) {
    if (const Node* holder = find_holder(model.graph, name)) {
      throw Error("{}: --keep names \"{}\", which lies inside {}\n  keep that node's outputs",
                  model.source, name, holder->label);
    }
  }
  throw Error("--keep names \"{}\", but there is no such tensor\n  the nearest names are {}", name,
              fmt::join(nearest_names(tensors, name), ", "));
}

}  // namespace

void keep_tensors(std::vector<Model>& models, const std::vector<std::string>& names) {
  if (names.empty()) return;
  std::vector<Names> tensors;
  for (const Model& model : models) tensors.push_back(tensors_of(model.graph));

  for (const std::string& name : names) {
    const bool is_whole =
        std::ranges::any_of(tensors, [&](const Names& each) { return each.contains(name); });
    bool is_found = false;
    for (size_t i = 0; i < models.size(); ++i) {
      const std::string prefix = is_whole ? "" : models[i].name + ':';
      if (!name.starts_with(prefix)) continue;
      const std::string tensor = name.substr(prefix.size());
      if (!tensors[i].contains(tensor)) continue;
      is_found = true;
      std::vector<std::string>& outputs = models[i].graph.outputs;
      if (std::ranges::find(outputs, tensor) == outputs.end()) outputs.push_back(tensor);
    }
    if (!is_found) refuse(models, tensors, name);
  }
}

}  // namespace kpack
