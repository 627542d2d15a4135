#include "compiler/frontend/singleop.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "compiler/frontend/ascend_names.h"
#include "compiler/frontend/binding.h"
#include "packer/support/json_reader.h"

namespace kpack {
namespace {

using Integers = std::vector<int64_t>;

/// One item of "input_desc" or "output_desc".
struct Description {
  TensorSpec spec;  ///< Its dtype is `none` if the input is absent.
  Integers dims;    ///< As written.
  std::string link;
  std::optional<Array> value;
};

std::optional<ShapeSpec> read_shape(const Integers& dims, const std::vector<Integers>& ranges) {
  if (dims == Integers{-2} && ranges.empty()) return std::nullopt;
  const auto dynamic = static_cast<size_t>(std::ranges::count(dims, -1));
  if (dynamic != ranges.size())
    throw Error("\"shape_range\" must have one range for each -1 in the shape: {}, not {}", dynamic,
                ranges.size());
  ShapeSpec shape;
  auto range = ranges.begin();
  for (const int64_t dim : dims) {
    if (dim < -1) throw Error("a dim cannot be {}; an unknown rank is [-2] alone", dim);
    shape.push_back(DimSpec::fixed(dim));
    if (dim != -1) continue;
    const Integers& ends = *range++;
    if (ends.size() != 2 || ends[0] < 0 || (ends[1] < ends[0] && ends[1] != -1)) {
      throw Error("a range must be [low, high] with 0 <= low <= high, or high -1 for no bound");
    }
    shape.back() = {ends[0], ends[1] == -1 ? std::nullopt : std::optional(ends[1]), {}};
  }
  return shape;
}

Array read_values(const Json& json, DType dtype, const Integers& dims) {
  const Array values = is_float(dtype)
                           ? Array::of(dtype, json_field<std::vector<double>>(json, "const_value"))
                           : Array::of(dtype, json_field<Integers>(json, "const_value"));
  return within("\"const_value\"", [&] { return values.reshaped(dims); });
}

Description read_description(const Json& json, bool is_input) {
  Description tensor;
  const auto type = json_field<std::string>(json, "type");
  const auto format = json_field<std::string>(json, "format");
  const bool no_format = lower_case(format) == "reserved" || lower_case(format) == "undefined";
  if (no_format && lower_case(type) == "undefined" && is_input) return tensor;

  TensorSpec& spec = tensor.spec;
  spec.dtype = ascend_dtype(type);
  spec.format = ascend_format(format);
  spec.origin_format = ascend_format(json_field(json, "origin_format", format));
  spec.name = json_field<std::string>(json, "name", "");
  tensor.dims = json_field<Integers>(json, "shape");
  const auto ranges = json_field<std::vector<Integers>>(json, "shape_range", {});
  spec.shape = read_shape(tensor.dims, ranges);
  if (json.contains("origin_shape")) {
    const auto dims = json_field<Integers>(json, "origin_shape");
    spec.origin_shape =
        read_shape(dims, {static_cast<size_t>(std::ranges::count(dims, -1)), Integers{0, -1}});
  }
  tensor.link = json_field<std::string>(json, "tensor", "");
  if (is_input && json_field(json, "is_const", false))
    tensor.value = read_values(json, spec.dtype, tensor.dims);
  return tensor;
}

/// After an Error, `path` leads to the item that caused it.
void for_each_item(const Json& op, const std::string& key, JsonPath& path,
                   const std::function<void(const Json&)>& read) {
  const Json& items = json_list(op, key);
  for (size_t i = 0; i < items.size(); ++i) {
    path.insert(path.end(), {key, i});
    read(items[i]);
    path.resize(path.size() - 2);
  }
}

std::vector<Description> read_descriptions(const Json& op, const std::string& key, JsonPath& path) {
  std::vector<Description> tensors;
  std::map<std::string, int> group_sizes;
  for_each_item(op, key, path, [&](const Json& json) {
    within(fmt::format("{} {}", key, tensors.size()), [&] {
      tensors.push_back(read_description(json, key == "input_desc"));
      const auto group = json_field<std::string>(json, "dynamic_input", "");
      if (!group.empty()) tensors.back().spec.name = group + std::to_string(group_sizes[group]++);
    });
  });
  return tensors;
}

Attribute read_attribute(const Json& json) {
  const auto type = json_field<std::string>(json, "type");
  if (type == "bool") return Integers{json_field<bool>(json, "value") ? 1 : 0};
  if (type == "int") return Integers{json_field<int64_t>(json, "value")};
  if (type == "float") return std::vector{json_field<double>(json, "value")};
  if (type == "string") return std::vector{json_field<std::string>(json, "value")};
  if (type == "list_int") return json_field<Integers>(json, "value");
  if (type == "list_float") return json_field<std::vector<double>>(json, "value");
  if (type == "list_string") return json_field<std::vector<std::string>>(json, "value");
  Integers values;
  if (type == "list_bool") {
    for (const bool item : json_field<std::vector<bool>>(json, "value"))
      values.push_back(item ? 1 : 0);
  } else if (type == "list_list_int") {
    for (const Integers& row : json_field<std::vector<Integers>>(json, "value"))
      values.insert(values.end(), row.begin(), row.end());
  } else if (type == "data_type") {
    const bool is_name = json_member(json, "value").is_string();
    values = {is_name ? ascend_code(ascend_dtype(json_field<std::string>(json, "value")))
                      : json_field<int64_t>(json, "value")};
  } else {
    throw Error("the attribute type \"{}\" is unknown", type);
  }
  return values;
}

struct Operation {
  Node node;
  std::vector<Description> inputs;
  std::vector<Description> outputs;
};

Operation read_operation(const Json& json, Node node, JsonPath& path) {
  Operation op{std::move(node), read_descriptions(json, "input_desc", path),
               read_descriptions(json, "output_desc", path)};
  if (!json.contains("attr") || json["attr"].is_null()) return op;
  for_each_item(json, "attr", path, [&](const Json& attribute) {
    const auto name = within("attr", [&] { return json_field<std::string>(attribute, "name"); });
    if (name.empty()) throw Error("an attr has an empty name");
    op.node.attributes[name] =
        within(fmt::format("attr \"{}\"", name), [&] { return read_attribute(attribute); });
  });
  return op;
}

/// What `atc` calls the op's output file.
std::string entry_name(const Json& json, size_t index, const Operation& op) {
  constexpr size_t longest = 128;
  std::string name = json_field<std::string>(json, "name", "");
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '.' || c == '_' || c == '-';
  };
  if (!name.empty() && std::ranges::all_of(name, is_plain)) return name.substr(0, longest);
  name = fmt::format("{}_{}", index, op.node.type);
  for (const auto* tensors : {&op.inputs, &op.outputs}) {
    for (const Description& tensor : *tensors) {
      constexpr std::string_view absent = "_28_40";  // DT_UNDEFINED and FORMAT_RESERVED.
      name += tensor.spec.dtype == DType::none
                  ? std::string(absent)
                  : fmt::format("_{}_{}", ascend_code(tensor.spec.dtype),
                                ascend_format_code(tensor.spec.format));
      for (const int64_t dim : tensor.dims) name += fmt::format("_{}", dim);
    }
  }
  return name.substr(0, longest);
}

/// Joins ops by their "tensor" keys. Tensors without one get a name that nothing else has.
class GraphBuilder {
 public:
  ModelGraph build(std::vector<Operation>& ops) {
    for (const Operation& op : ops) {
      for (const Description& input : op.inputs) consumed_.insert(input.link);
      for (const Description& output : op.outputs) {
        if (!output.link.empty() && !produced_.insert(output.link).second)
          throw Error("tensor \"{}\" has two producers", output.link);
      }
    }
    for (Operation& op : ops) {
      within(op.node.label, [&] {
        for (const Description& input : op.inputs) op.node.inputs.push_back(add_input(input));
        for (const Description& output : op.outputs) op.node.outputs.push_back(add_output(output));
      });
      graph_.nodes.push_back(std::move(op.node));
    }
    return std::move(graph_);
  }

 private:
  std::string declare(const Description& tensor, const std::string& fallback) {
    TensorSpec spec = tensor.spec;
    if (!tensor.link.empty()) {
      spec.name = tensor.link;
    } else {
      if (spec.name.empty()) spec.name = fallback;
      while (consumed_.contains(spec.name) || produced_.contains(spec.name) ||
             graph_.declared.contains(spec.name))
        spec.name += '_';
    }
    const auto [known, is_new] = first_.try_emplace(spec.name, &tensor);
    const Description& first = *known->second;
    if (first.spec.dtype != spec.dtype || first.dims != tensor.dims) {
      throw Error("tensor \"{}\" is described as {} [{}] and as {} [{}]", spec.name,
                  name_of(first.spec.dtype), fmt::join(first.dims, ", "), name_of(spec.dtype),
                  fmt::join(tensor.dims, ", "));
    }
    return graph_.declared.try_emplace(spec.name, spec).first->first;
  }

  std::string add_input(const Description& tensor) {
    if (tensor.spec.dtype == DType::none) return {};
    const bool is_new = !graph_.declared.contains(tensor.link) && !produced_.contains(tensor.link);
    std::string name =
        declare(tensor, fmt::format("input_{}", graph_.inputs.size() + graph_.constants.size()));
    if (is_new && tensor.value) graph_.constants[name] = *tensor.value;
    if (is_new && !tensor.value) graph_.inputs.push_back(graph_.declared[name]);
    return name;
  }

  std::string add_output(const Description& tensor) {
    std::string name = declare(tensor, fmt::format("output_{}", graph_.outputs.size()));
    if (tensor.link.empty() || !consumed_.contains(name)) graph_.outputs.push_back(name);
    return name;
  }

  ModelGraph graph_;
  std::set<std::string> produced_;
  std::set<std::string> consumed_;
  std::map<std::string, const Description*> first_;
};

std::vector<Model> read_ops(const Json& file, const std::filesystem::path& folder, JsonPath& path) {
  if (!file.is_array() || file.empty())
    throw Error("expected a list of one or more ops, but found {:.40}", file.dump());
  if (file.size() > max_nodes) throw Error("the file has more ops than the limit of {}", max_nodes);
  std::vector<Model> models;
  std::vector<std::vector<Operation>> operations;
  std::map<std::string, size_t> graphs;
  size_t index = 0;
  for (size_t item = 0; const Json& json : file) {
    path = {item++};
    if (json.is_object() && json.contains("compile_flag") && !json.contains("op")) continue;
    Node node;
    node.dialect = Dialect::ascend;
    node.type =
        within(fmt::format("op {}", index), [&] { return json_field<std::string>(json, "op"); });
    node.label = fmt::format("op {} ({})", index, node.type);
    within(node.label, [&] {
      if (node.type.empty()) throw Error("\"op\" is empty");
      node.binding = read_binding(json, folder);
      Operation op = read_operation(json, node, path);
      const auto graph = json_field<std::string>(json, "graph", "");
      const size_t model =
          graph.empty() ? models.size() : graphs.try_emplace(graph, models.size()).first->second;
      if (model == models.size()) {
        models.emplace_back().name = graph.empty() ? entry_name(json, index, op) : graph;
        operations.emplace_back();
      }
      operations[model].push_back(std::move(op));
    });
    ++index;
  }
  path.clear();
  for (size_t i = 0; i < models.size(); ++i) models[i].graph = GraphBuilder().build(operations[i]);
  return models;
}

}  // namespace

std::vector<Model> read_singleop(const std::string& text, const std::filesystem::path& folder) {
  const Json file = parse_json(text);
  JsonPath path;
  try {
    return read_ops(file, folder, path);
  } catch (const Error& error) {
    const std::optional<std::string> place = find_json_object(text, path);
    if (!place) throw;
    throw Error("{}\n  in the object at {}", error.what(), *place);
  }
}

}  // namespace kpack
