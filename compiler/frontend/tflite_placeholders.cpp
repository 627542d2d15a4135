#include "compiler/frontend/tflite_placeholders.h"

#include <fmt/format.h>

namespace kpack {
namespace {

bool is_tflite(const Model& model) { return lower_case(model.source).ends_with(".tflite"); }

bool is_placeholder(const DimSpec& dim) { return dim.is_fixed() && !dim.name.empty(); }

void open_dims(TensorSpec& tensor, const PlaceholderChoice& is_chosen) {
  if (!tensor.shape) return;
  for (DimSpec& dim : *tensor.shape) {
    if (is_placeholder(dim) && is_chosen(tensor, dim)) dim = {0, std::nullopt, dim.name};
  }
}

/// No target needs a placeholder to bound what such an op gives.
bool is_bounded_by_input(const Node& node) {
  return node.type == "SLICE" || node.type == "STRIDED_SLICE" || node.type == "TOPK_V2";
}

void open_declared(ModelGraph& graph, const PlaceholderChoice& is_chosen) {
  for (auto& [name, tensor] : graph.declared) open_dims(tensor, is_chosen);
  for (Node& node : graph.nodes) {
    for (const std::string& output : node.outputs) {
      if (is_bounded_by_input(node) && graph.declared.contains(output))
        open_dims(graph.declared[output], [](const TensorSpec&, const DimSpec&) { return true; });
    }
    for (auto& [name, attribute] : node.attributes) {
      auto* body = std::get_if<std::shared_ptr<const ModelGraph>>(&attribute);
      if (body == nullptr) continue;
      const auto opened = std::make_shared<ModelGraph>(**body);
      open_declared(*opened, is_chosen);
      *body = opened;
    }
  }
}

}  // namespace

void name_placeholders(TensorSpec& tensor, const std::vector<int64_t>& signature) {
  if (!tensor.shape || signature.size() != tensor.shape->size()) return;
  for (size_t axis = 0; axis < signature.size(); ++axis) {
    if (signature[axis] == -1) (*tensor.shape)[axis].name = fmt::format("{}.{}", tensor.name, axis);
  }
}

std::vector<std::string> input_placeholders(const Model& model) {
  std::vector<std::string> names;
  if (!is_tflite(model)) return names;
  for (const TensorSpec& input : model.graph.inputs) {
    for (const DimSpec& dim : input.shape.value_or(ShapeSpec())) {
      if (is_placeholder(dim)) names.push_back(dim.name);
    }
  }
  return names;
}

void open_placeholders(Model& model, const PlaceholderChoice& of_inputs,
                       const PlaceholderChoice& of_others) {
  if (!is_tflite(model)) return;
  for (TensorSpec& input : model.graph.inputs) open_dims(input, of_inputs);
  open_declared(model.graph, of_others);
}

}  // namespace kpack
