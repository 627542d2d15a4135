#include "compiler/lower/entry_overrides.h"

#include <algorithm>

namespace kpack {
namespace {

/// Whether a tensor or a dim of the graph, or of one inside it, is called that.
bool has_name(const ModelGraph& graph, const std::string& name) {
  const std::string before_axis = name.substr(0, name.rfind('.'));
  const auto is_tensor = [&](const std::string& tensor) {
    return tensor == name || tensor == before_axis;
  };
  const auto is_in_spec = [&](const TensorSpec& spec) {
    return is_tensor(spec.name) ||
           (spec.shape && std::ranges::count(*spec.shape, name, &DimSpec::name) > 0);
  };
  const auto is_in_attribute = [&](const auto& attribute) {
    const auto* body = std::get_if<std::shared_ptr<const ModelGraph>>(&attribute.second);
    return body != nullptr && has_name(**body, name);
  };
  return std::ranges::any_of(graph.inputs, is_in_spec) ||
         std::ranges::any_of(graph.declared,
                             [&](const auto& item) { return is_in_spec(item.second); }) ||
         std::ranges::any_of(graph.nodes, [&](const Node& node) {
           return std::ranges::any_of(node.outputs, is_tensor) ||
                  std::ranges::any_of(node.attributes, is_in_attribute);
         });
}

}  // namespace

InputOverrides overrides_for(const Model& model, const std::vector<Model>& models,
                             const InputOverrides& overrides) {
  const std::string prefix = model.name + ':';
  const auto add_own = [&](const auto& given, auto& own) {
    for (const auto& setting : given) {
      const auto has_whole = [&](const Model& any) { return has_name(any.graph, setting.first); };
      if (setting.first.starts_with(prefix) && std::ranges::none_of(models, has_whole))
        own[setting.first.substr(prefix.size())] = setting.second;
    }
  };
  InputOverrides own = overrides;
  add_own(overrides.dims, own.dims);
  add_own(overrides.shapes, own.shapes);
  add_own(overrides.constants, own.constants);
  return own;
}

}  // namespace kpack
