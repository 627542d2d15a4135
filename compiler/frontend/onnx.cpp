#include "compiler/frontend/onnx.h"

#include <onnx/onnx_pb.h>

#include <algorithm>

#include "compiler/frontend/onnx_tensor.h"
#include "packer/support/error.h"

namespace kpack {
namespace {

using Attributes = std::map<std::string, Attribute>;

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

/// Debian's ONNX classes predate a few fields, which protobuf keeps by number.
std::vector<std::string> newer_field(const google::protobuf::UnknownFieldSet& fields, int number) {
  std::vector<std::string> values;
  for (int i = 0; i < fields.field_count(); ++i) {
    const auto& field = fields.field(i);
    if (field.number() == number &&
        field.type() == google::protobuf::UnknownField::TYPE_LENGTH_DELIMITED)
      values.push_back(field.length_delimited());
  }
  return values;
}
constexpr int node_overload = 8;
constexpr int function_defaults = 11;
constexpr int function_overload = 13;

TensorSpec read_spec(const onnx::ValueInfoProto& value) {
  TensorSpec spec;
  spec.name = value.name();
  const onnx::TypeProto& type = value.type();
  if (!type.has_tensor_type()) {
    spec.foreign_type = type.has_sequence_type()   ? "sequence"
                        : type.has_optional_type() ? "optional"
                        : type.has_map_type()      ? "map"
                                                   : "undefined";
    return spec;
  }
  spec.dtype = dtype_from_onnx(type.tensor_type().elem_type()).value_or(DType::none);
  if (spec.dtype == DType::none) spec.foreign_type = onnx_type_name(type.tensor_type().elem_type());
  if (!type.tensor_type().has_shape()) return spec;
  ShapeSpec& shape = spec.shape.emplace();
  for (const auto& dim : type.tensor_type().shape().dim()) {
    // Exporters write -1, "?" or "None" for a dim that is merely unknown, and equal to no other.
    const bool is_named =
        dim.dim_param() != "?" && dim.dim_param() != "None" && dim.dim_param() != "-1";
    const bool is_fixed = dim.has_dim_value() && dim.dim_value() >= 0;
    shape.push_back(is_fixed ? DimSpec::fixed(dim.dim_value())
                             : DimSpec{0, std::nullopt, is_named ? dim.dim_param() : ""});
  }
  return spec;
}

void declare_if_narrow(const onnx::TensorProto& tensor, const std::string& name,
                       ModelGraph& graph) {
  const std::string type = onnx_type_name(tensor.data_type());
  if (NarrowType::named(type)) graph.declared[name].foreign_type = type;
}

class Reader {
 public:
  Reader(const onnx::ModelProto& model, std::filesystem::path file, FileLog& files)
      : model_(model), file_(std::move(file)), files_(files) {}

  /// What nodes are read against.
  struct Context {
    int64_t opset = 0;
    Attributes arguments;  ///< Of the enclosing function.
    int depth = 0;
  };

  template <typename Imports>
  static int64_t opset_of(const Imports& imports, int64_t otherwise) {
    for (const auto& import : imports) {
      if (is_standard(import.domain())) return import.version();
    }
    return otherwise;
  }

  ModelGraph read_graph(const onnx::GraphProto& proto, const Context& context) {
    ModelGraph graph;
    for (const auto& tensor : proto.initializer())
      graph.constants[tensor.name()] = read_tensor(tensor, file_, files_);
    for (const auto& tensor : proto.sparse_initializer())
      graph.constants[tensor.values().name()] = read_sparse(tensor);
    for (const auto& input : proto.input()) {
      if (!graph.constants.contains(input.name())) graph.inputs.push_back(read_spec(input));
    }
    for (const auto& value : proto.value_info()) graph.declared[value.name()] = read_spec(value);
    for (const auto& output : proto.output()) {
      graph.outputs.push_back(output.name());
      graph.declared[output.name()] = read_spec(output);
    }
    for (const auto& tensor : proto.initializer()) declare_if_narrow(tensor, tensor.name(), graph);
    read_nodes(proto.node(), context, graph);
    return graph;
  }

 private:
  Array read_sparse(const onnx::SparseTensorProto& sparse) {
    const Array values = read_tensor(sparse.values(), file_, files_);
    if (!dtype_from_onnx(sparse.values().data_type()))
      throw Error("a sparse tensor of {} is not supported",
                  onnx_type_name(sparse.values().data_type()));
    const Array indices = read_tensor(sparse.indices(), file_, files_);
    const Array dense(values.dtype(), {sparse.dims().begin(), sparse.dims().end()});
    // An index is a position, or one coordinate for each axis.
    const std::vector<int64_t> extents =
        indices.shape().size() == 2 ? dense.shape() : std::vector{dense.size()};
    if (indices.dtype() != DType::int64 || indices.size() != values.size() * std::ssize(extents)) {
      throw Error("sparse tensor \"{}\" has malformed indices", sparse.values().name());
    }
    for (int64_t i = 0, next = 0; i < values.size(); ++i) {
      int64_t position = 0;
      for (const int64_t extent : extents) {
        const int64_t index = indices.at(next++).integer;
        if (index < 0 || index >= extent)
          throw Error("sparse tensor \"{}\" has an index out of range", sparse.values().name());
        position = position * extent + index;
      }
      dense.set(position, values.at(i));
    }
    return dense;
  }

  Attribute read_attribute(const onnx::AttributeProto& a, Context context) {
    if (a.has_i() || a.type() == onnx::AttributeProto::INT) return std::vector<int64_t>{a.i()};
    if (a.has_f() || a.type() == onnx::AttributeProto::FLOAT) return std::vector<double>{a.f()};
    if (a.has_s() || a.type() == onnx::AttributeProto::STRING)
      return std::vector<std::string>{a.s()};
    if (a.has_t()) return read_tensor(a.t(), file_, files_);
    if (a.has_sparse_tensor()) return read_sparse(a.sparse_tensor());
    ++context.depth;
    if (a.has_g()) return std::make_shared<const ModelGraph>(read_graph(a.g(), context));
    if (a.floats_size() > 0) return std::vector<double>(a.floats().begin(), a.floats().end());
    if (a.strings_size() > 0)
      return std::vector<std::string>(a.strings().begin(), a.strings().end());
    return std::vector<int64_t>(a.ints().begin(), a.ints().end());
  }

  template <typename Nodes>
  void read_nodes(const Nodes& nodes, const Context& context, ModelGraph& graph) {
    if (context.depth > max_nesting)
      throw Error("subgraphs and functions nest past the limit of {} levels", max_nesting);
    for (const onnx::NodeProto& proto : nodes) {
      if (++node_count_ > max_nodes)
        throw Error("the model has more nodes than the limit of {}", max_nodes);
      Node& node = graph.nodes.emplace_back();
      node.type = proto.op_type();
      const std::string& name =
          proto.name().empty() && proto.output_size() > 0 ? proto.output(0) : proto.name();
      node.label = fmt::format("{} \"{}\"", node.type, name);
      node.opset = context.opset;
      node.inputs.assign(proto.input().begin(), proto.input().end());
      node.outputs.assign(proto.output().begin(), proto.output().end());
      for (const auto& attribute : proto.attribute()) {
        if (attribute.has_t() && !node.outputs.empty())
          declare_if_narrow(attribute.t(), node.outputs[0], graph);
        if (attribute.ref_attr_name().empty()) {
          node.attributes[attribute.name()] = read_attribute(attribute, context);
        } else if (const auto given = context.arguments.find(attribute.ref_attr_name());
                   given != context.arguments.end()) {
          node.attributes[attribute.name()] = given->second;
        }
      }
      if (const onnx::FunctionProto* function = find_function(proto)) {
        node.dialect = Dialect::function;
        node.attributes = {{"body", read_function(*function, node.attributes, context)}};
      } else if (!is_standard(proto.domain())) {
        node.dialect = Dialect::custom;
        node.domain = proto.domain();
        node.label = fmt::format("{}.{}", proto.domain(), node.label);
      }
    }
  }

  const onnx::FunctionProto* find_function(const onnx::NodeProto& node) const {
    for (const auto& function : model_.functions()) {
      if (function.name() == node.op_type() && function.domain() == node.domain() &&
          newer_field(function.unknown_fields(), function_overload) ==
              newer_field(node.unknown_fields(), node_overload)) {
        return &function;
      }
    }
    return nullptr;
  }

  std::shared_ptr<const ModelGraph> read_function(const onnx::FunctionProto& function,
                                                  Attributes arguments, const Context& caller) {
    for (const std::string& bytes : newer_field(function.unknown_fields(), function_defaults)) {
      onnx::AttributeProto fallback;
      if (!fallback.ParseFromString(bytes))
        throw Error("function \"{}\" has a malformed attribute", function.name());
      arguments.try_emplace(fallback.name(), read_attribute(fallback, caller));
    }
    auto graph = std::make_shared<ModelGraph>();
    for (const std::string& input : function.input()) graph->inputs.emplace_back().name = input;
    graph->outputs.assign(function.output().begin(), function.output().end());
    read_nodes(
        function.node(),
        {opset_of(function.opset_import(), caller.opset), std::move(arguments), caller.depth + 1},
        *graph);
    return graph;
  }

  const onnx::ModelProto& model_;
  std::filesystem::path file_;
  FileLog& files_;
  size_t node_count_ = 0;
};

}  // namespace

Model read_onnx(std::string bytes, const std::filesystem::path& path, FileLog& files) {
  onnx::ModelProto proto;
  if (!proto.ParseFromString(bytes) || !proto.has_graph() || proto.opset_import_size() == 0) {
    throw Error("not an ONNX model: it is malformed or truncated");
  }
  std::string().swap(bytes);  // The weights are in memory twice as it is.
  const int64_t opset = Reader::opset_of(proto.opset_import(), newest_opset);
  Model model{path.stem().string(),
              {},
              Reader(proto, path, files).read_graph(proto.graph(), {opset, {}, 0})};
  for (const auto& property : proto.metadata_props())
    model.metadata[property.key()] = property.value();
  return model;
}

}  // namespace kpack
