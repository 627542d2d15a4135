#include "compiler/frontend/tflite.h"

#include <llvm/Support/JSON.h>

#include <algorithm>
#include <utility>

#include "compiler/frontend/onnx_tensor.h"
#include "compiler/frontend/tflite_operator.h"
#include "compiler/frontend/tflite_placeholders.h"
#include "compiler/frontend/tflite_reference.h"
#include "compiler/frontend/tflite_sparse.h"
#include "compiler/frontend/tflite_state.h"
#include "compiler/ir/tensor.h"
#include "packer/support/error.h"

namespace kpack {
namespace {

using Integers = std::vector<int64_t>;

using tflite::Table;

template <typename Item>
const Item& item(const std::vector<Item>& items, int64_t index) {
  Table::expect(index >= 0 && index < std::ssize(items));
  return items[static_cast<size_t>(index)];
}

enum TensorField : uint8_t {
  shape,
  type,
  buffer,
  name,
  quantization,
  is_variable,
  sparsity,
  shape_signature,
  external_buffer = 10
};
enum QuantizationField : uint8_t { scale = 2, zero_point, details_type, quantized_dimension = 6 };
constexpr uint8_t int4_code = 17;

Quantization read_quantization(const Table& parameters) {
  if (parameters.get<uint8_t>(details_type) != 0)
    throw Error("custom, blockwise and multi-axis quantisation are not supported");
  Quantization result{parameters.list<float, double>(scale), parameters.list<int64_t>(zero_point)};
  if (result.scales.size() > 1) result.axis = parameters.get<int32_t>(quantized_dimension);
  if (result.zero_points.empty()) result.zero_points = {0};
  if (result.zero_points.size() < result.scales.size())
    result.zero_points.resize(result.scales.size(), result.zero_points[0]);
  if (std::ranges::any_of(result.scales, [](double step) { return !(step >= 0 && step < 1e30); }) ||
      std::ranges::any_of(result.zero_points,
                          [](int64_t zero) { return zero < INT16_MIN || zero > INT16_MAX; })) {
    throw Error("a scale or zero point is out of range");
  }
  return result;
}

TensorSpec read_spec(const Table& tensor) {
  using enum DType;
  static const std::vector<DType> dtypes = {
      float32, float16, int32,  uint8, int64, none,   boolean, int16,           none,    int8,
      float64, none,    uint64, none,  none,  uint32, uint16,  int8 /* int4 */, bfloat16};
  TensorSpec spec;
  spec.name = tensor.text(name);
  const auto code = tensor.get<uint8_t>(type);
  spec.dtype = code < dtypes.size() ? dtypes[code] : none;
  spec.foreign_type = fmt::format("number {}", code);
  const Integers dims = tensor.list<int32_t>(shape);
  if (std::ssize(dims) > max_rank)
    throw Error("tensor \"{}\": rank {} is past the limit of {}", spec.name, dims.size(), max_rank);
  for (spec.shape.emplace(); const int64_t dim : dims) spec.shape->push_back(DimSpec::fixed(dim));
  spec.quantization = within(fmt::format("tensor \"{}\"", spec.name),
                             [&] { return read_quantization(tensor.table(quantization)); });
  return spec;
}

class GraphReader {
 public:
  GraphReader(const Table& root, Bytes file)
      : root_(root),
        file_(file),
        codes_(root.tables(1)),
        subgraphs_(root.tables(2)),
        buffers_(root.tables(4)),
        follows_litert_(std::ranges::any_of(codes_, is_only_in_litert, tflite::name_of)) {}

  ModelGraph read(int64_t subgraph = 0) {
    const Table& main = item(subgraphs_, subgraph);
    const Names names = read_tensors(main);
    for (const int64_t input : main.list<int32_t>(1))
      graph_.inputs.push_back(graph_.declared[item(names, input)]);
    graph_.outputs = named(main.list<int32_t>(2), names);
    for (size_t number = 0; const Table& op : ops_of(main)) {
      const Node node = read_op(op, number, names);
      if (node.dialect == Dialect::tflite && node.type == "CALL_ONCE") {
        if (number != 0) throw Error("{}: it must be the first op", node.label);
        read_initialiser(item(subgraphs_, op.table(4).get<int32_t>(0)));
      }
      graph_.nodes.push_back(node);
      ++number;
    }
    if (depth_ == 0) resolve_variables(graph_, variable_tensors_);
    if (depth_ > 0 && !variable_tensors_.empty())
      throw Error("a variable inside IF or WHILE is not supported");
    return std::exchange(graph_, {});
  }

  /// The named buffers that hold text. The version that an interpreter needs means nothing to a
  /// pack.
  std::map<std::string, std::string> read_metadata(const Table& root) const {
    std::map<std::string, std::string> metadata;
    for (const Table& record : root.tables(6)) {
      const Bytes data = data_of(item(buffers_, record.get<uint32_t>(1)));
      const llvm::StringRef text =
          llvm::StringRef(reinterpret_cast<const char*>(data.data()), data.size()).rtrim('\0');
      const bool is_text = !text.contains('\0') && llvm::json::isUTF8(text);
      if (is_text && record.text(0) != "min_runtime_version") metadata[record.text(0)] = text;
    }
    return metadata;
  }

 private:
  /// Of a subgraph's tensors, by number.
  using Names = std::vector<std::string>;

  static Names named(const Integers& tensors, const Names& names) {
    Names list;
    for (const int64_t tensor : tensors) list.push_back(tensor == -1 ? "" : item(names, tensor));
    return list;
  }

  std::vector<Table> ops_of(const Table& subgraph) {
    node_count_ += subgraph.bytes<uint32_t>(3).size() / sizeof(uint32_t);
    if (node_count_ > max_nodes)
      throw Error("the model has more nodes than the limit of {}", max_nodes);
    return subgraph.tables(3);
  }

  void read_initialiser(const Table& subgraph) {
    const Names names = read_tensors(subgraph);
    for (size_t number = 0; const Table& op : ops_of(subgraph))
      graph_.nodes.push_back(read_op(op, number++, names));
  }

  Node read_op(const Table& op, size_t number, const Names& names) {
    Node node = read_operator(op, item(codes_, op.get<uint32_t>(0)));
    node.label = fmt::format("{} \"{}\"", node.type, number);
    if (follows_litert_ && node.dialect == Dialect::tflite) node.opset = litert_opset;
    node.inputs = named(op.list<int32_t>(1), names);
    node.outputs = named(op.list<int32_t>(2), names);
    if (node.dialect == Dialect::custom && node.type == "ethos-u") arrange_for_npu(op, node);
    if (node.dialect != Dialect::tflite || (node.type != "IF" && node.type != "WHILE")) return node;
    for (auto& [option, value] : node.attributes) {
      if (option.ends_with("_subgraph")) value = read_nested(std::get<Integers>(value)[0]);
    }
    return node;
  }

  std::shared_ptr<const ModelGraph> read_nested(int64_t subgraph) {
    if (++depth_ > max_nesting)
      throw Error("subgraphs nest past the limit of {} levels", max_nesting);
    ModelGraph outer = std::exchange(graph_, {});
    std::set<std::string> outer_variables = std::exchange(variable_tensors_, {});
    auto inner = std::make_shared<const ModelGraph>(read(subgraph));
    graph_ = std::move(outer);
    variable_tensors_ = std::move(outer_variables);
    --depth_;
    return inner;
  }

  /// Arm's Vela gives its op two tensors that nothing fills, as scratch memory: they become its
  /// last outputs. Its command stream finds the other tensors at fixed offsets in the first.
  void arrange_for_npu(const Table& op, Node& node) const {
    constexpr size_t first_scratch = 2;
    constexpr size_t first_input = 4;
    if (node.inputs.size() < first_input)
      throw Error("{}: it must have at least {} inputs", node.label, first_input);
    node.outputs.insert(node.outputs.end(), node.inputs.begin() + first_scratch,
                        node.inputs.begin() + first_input);
    node.inputs.erase(node.inputs.begin() + first_scratch, node.inputs.begin() + first_input);

    const Integers planned = planned_offsets();
    const Integers inputs = op.list<int32_t>(1);
    const auto offsets_of = [&](Integers tensors) {
      for (int64_t& tensor : tensors) tensor = planned.empty() ? -1 : item(planned, tensor);
      return tensors;
    };
    node.attributes["input_offsets"] = offsets_of({inputs.begin() + first_input, inputs.end()});
    node.attributes["output_offsets"] = offsets_of(op.list<int32_t>(2));
  }

  /// Where the file's own plan of memory puts each tensor of the main graph, if it has a plan.
  Integers planned_offsets() const {
    constexpr size_t header_bytes = 3 * sizeof(int32_t);
    for (const Table& entry : root_.tables(6)) {
      if (entry.text(0) != "OfflineMemoryAllocation") continue;
      const Bytes data = data_of(item(buffers_, entry.get<uint32_t>(1)));
      Table::expect(data.size() >= header_bytes);
      std::vector<int32_t> offsets((data.size() - header_bytes) / sizeof(int32_t));
      std::ranges::copy(data.subspan(header_bytes, offsets.size() * sizeof(int32_t)),
                        reinterpret_cast<std::byte*>(offsets.data()));
      return {offsets.begin(), offsets.end()};
    }
    return {};
  }

  Names read_tensors(const Table& subgraph) {
    Names names;
    for (const Table& tensor : subgraph.tables(0)) {
      TensorSpec& spec = graph_.declared[declare_distinct(graph_, read_spec(tensor)).name];
      name_placeholders(spec, tensor.list<int32_t>(shape_signature));
      names.push_back(spec.name);
      within(fmt::format("tensor \"{}\"", spec.name), [&] { read_values(tensor, spec); });
      if (tensor.get<uint8_t>(is_variable) != 0) variable_tensors_.insert(spec.name);
    }
    return names;
  }

  void read_values(const Table& tensor, const TensorSpec& spec) {
    if (tensor.get<uint32_t>(external_buffer) != 0)
      throw Error("weights in another file are not supported");
    const Bytes data = data_of(item(buffers_, tensor.get<uint32_t>(buffer)));
    const Integers dims = tensor.list<int32_t>(shape);
    const Table pattern = tensor.table(sparsity);
    if (data.empty() && !pattern && std::ranges::count(dims, 0) == 0) return;
    if (spec.dtype == DType::none) throw Error("the type {} is not supported", spec.foreign_type);
    const auto code = tensor.get<uint8_t>(type);
    if (pattern) {
      if (code == int4_code) throw Error("sparse int4 weights are not supported");
      graph_.constants[spec.name] = tflite::densify(pattern, spec.dtype, dims, data);
      return;
    }
    // Converters let equal tensors share a buffer.
    Array& values = arrays_[{data.data(), data.size(), code}];
    if (values.dtype() == DType::none)
      values = code == int4_code ? NarrowType{4, DType::int8}.unpack(dims, data)
                                 : Array(spec.dtype, dims, data);
    graph_.constants[spec.name] = values.reshaped(dims);
  }

  /// An offset past 1 places the data after the flatbuffer.
  Bytes data_of(const Table& buffer) const {
    const auto offset = buffer.get<uint64_t>(1);
    const auto size = buffer.get<uint64_t>(2);
    if (offset <= 1) return buffer.bytes<uint8_t>(0);
    Table::expect(offset <= file_.size() && size <= file_.size() - offset);
    return file_.subspan(offset, size);
  }

  Table root_;
  Bytes file_;
  std::vector<Table> codes_;
  std::vector<Table> subgraphs_;
  std::vector<Table> buffers_;
  bool follows_litert_;
  std::map<std::tuple<const std::byte*, size_t, uint8_t>, Array> arrays_;
  std::set<std::string> variable_tensors_;
  ModelGraph graph_;  ///< The one being read.
  int depth_ = 0;
  size_t node_count_ = 0;
};

}  // namespace

Model read_tflite(const std::string& bytes, const std::filesystem::path& path) {
  const auto* start = reinterpret_cast<const uint8_t*>(bytes.data());
  Table::expect(bytes.size() >= 8 && bytes.size() < FLATBUFFERS_MAX_BUFFER_SIZE &&
                flatbuffers::BufferHasIdentifier(start, "TFL3"));
  constexpr flatbuffers::uoffset_t max_tables = 16 * max_nodes;
  flatbuffers::Verifier verifier(start, bytes.size(), max_nesting, max_tables);
  const Table root(start + flatbuffers::ReadScalar<uint32_t>(start), verifier);
  GraphReader reader(root, bytes_of(bytes));
  return {path.stem().string(), {}, reader.read(), reader.read_metadata(root)};
}

}  // namespace kpack
