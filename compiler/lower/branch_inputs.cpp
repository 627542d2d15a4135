#include "compiler/lower/branch_inputs.h"

#include <set>

namespace kpack {

std::map<std::string, const ModelGraph*> find_branch_inputs(const ModelGraph& graph) {
  // A null reader stands for all that is outside the branches.
  std::map<std::string, std::set<const ModelGraph*>> readers;
  for (const TensorSpec& input : graph.inputs) readers[input.name];
  const auto note = [&](const std::string& name, const ModelGraph* reader) {
    if (const auto input = readers.find(name); input != readers.end()) input->second.insert(reader);
  };
  const auto note_reads = [&](const Node& node, const ModelGraph* reader) {
    std::vector<const std::string*> names;
    list_reads(node, names);
    for (const std::string* name : names) note(*name, reader);
  };
  for (const std::string& output : graph.outputs) note(output, nullptr);
  for (const Node& node : graph.nodes) {
    if (node.dialect != Dialect::onnx || node.type != "If") {
      note_reads(node, nullptr);
      continue;
    }
    for (const std::string& condition : node.inputs) note(condition, nullptr);
    for (const auto& [name, attribute] : node.attributes) {
      const auto* side = std::get_if<std::shared_ptr<const ModelGraph>>(&attribute);
      if (side == nullptr) continue;
      Node alone;
      alone.attributes[name] = attribute;
      note_reads(alone, side->get());
    }
  }
  std::map<std::string, const ModelGraph*> found;
  for (const auto& [name, all] : readers) {
    if (all.size() == 1 && *all.begin() != nullptr) found[name] = *all.begin();
  }
  return found;
}

}  // namespace kpack
