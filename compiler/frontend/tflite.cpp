// Fields are read by their numbers in TFLite's schema, each verified as it is reached.
#include "compiler/frontend/tflite.h"

#include <flatbuffers/flatbuffers.h>
#include <flatbuffers/flexbuffers.h>

#include <algorithm>
#include <sstream>

#include "compiler/frontend/tflite_state.h"
#include "compiler/ir/tensor.h"
#include "packer/support/error.h"

namespace kpack {
namespace {

using Integers = std::vector<int64_t>;

class Table {
 public:
  Table(const uint8_t* start, flatbuffers::Verifier& verifier)
      : table_(reinterpret_cast<const flatbuffers::Table*>(start)), verifier_(&verifier) {
    expect(start == nullptr || (table_->VerifyTableStart(verifier) && verifier.EndTable()));
  }

  static void expect(bool is_sound) {
    if (!is_sound) throw Error("not a TFLite model: it is malformed or truncated");
  }

  explicit operator bool() const { return table_ != nullptr; }

  template <typename T>
  T get(int field, T fallback = 0) const {
    if (table_ == nullptr) return fallback;
    expect(table_->VerifyField<T>(*verifier_, slot(field), sizeof(T)));
    return table_->GetField<T>(slot(field), fallback);
  }

  template <typename T>
  Bytes bytes(int field) const {
    const auto* vector = reinterpret_cast<const flatbuffers::Vector<T>*>(follow(field));
    expect(verifier_->VerifyVector(vector));
    return vector != nullptr ? Bytes(reinterpret_cast<const std::byte*>(vector->Data()),
                                     vector->size() * sizeof(T))
                             : Bytes();
  }

  /// Converters do not align every vector to its elements.
  template <typename T, typename As = int64_t>
  std::vector<As> list(int field) const {
    const Bytes source = bytes<T>(field);
    std::vector<T> items(source.size() / sizeof(T));
    std::ranges::copy(source, reinterpret_cast<std::byte*>(items.data()));
    return {items.begin(), items.end()};
  }

  std::string text(int field) const {
    const std::vector<char> letters = list<char, char>(field);
    return {letters.begin(), letters.end()};
  }

  Table table(int field) const { return {follow(field), *verifier_}; }

  std::vector<Table> tables(int field) const {
    std::vector<Table> items;
    const auto* slot = reinterpret_cast<const uint8_t*>(bytes<uint32_t>(field).data());
    for (const int64_t offset : list<uint32_t>(field)) {
      items.emplace_back(slot + offset, *verifier_);
      slot += sizeof(uint32_t);
    }
    return items;
  }

 private:
  static flatbuffers::voffset_t slot(int field) {
    return flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(field));
  }

  const uint8_t* follow(int field) const {
    if (table_ == nullptr) return nullptr;
    expect(table_->VerifyOffset(*verifier_, slot(field)));
    return table_->GetPointer<const uint8_t*>(slot(field));
  }

  const flatbuffers::Table* table_;
  flatbuffers::Verifier* verifier_;
};

/// The builtin ops in the order of their codes.
constexpr const char* op_names =
    "ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE "
    "EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D "
    "LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 "
    "RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS "
    "SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER "
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE "
    "UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT "
    "LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG "
    "PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE "
    "EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD "
    "REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV "
    "REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU "
    "SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS WHERE "
    "RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE "
    "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM "
    "BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D "
    "IMAG REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL "
    "CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS "
    "RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE "
    "RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 "
    "UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT ";

/// The fields of an op's options, in order, each with its type: byte, int, int that defaults to 1,
/// float, list or string.
std::string options_of(const std::string& op) {
  const std::string window = "b:padding i:stride_w i:stride_h ";
  if (op == "CONV_2D") return window + "b:activation 1:dilation_w 1:dilation_h";
  if (op == "DEPTHWISE_CONV_2D")
    return window + "i:depth_multiplier b:activation 1:dilation_w 1:dilation_h";
  if (op.ends_with("POOL_2D")) return window + "i:filter_w i:filter_h b:activation";
  if (op.starts_with("RESIZE_"))
    return (op == "RESIZE_BILINEAR" ? "i:old_height i:old_width" : "") +
           std::string(" b:align_corners b:half_pixel_centers");
  if (op == "TRANSPOSE_CONV") return window + "b:activation";
  if (op == "MEAN" || op == "SUM" || op.starts_with("REDUCE_")) return "b:keep_dims";
  if (op == "ADD" || op == "SUB" || op == "MUL" || op == "DIV") return "b:activation";
  static const std::map<std::string, std::string> others = {
      {"FULLY_CONNECTED",
       "b:activation b:weights_format b:keep_num_dims b:asymmetric_quantize_inputs"},
      {"UNIDIRECTIONAL_SEQUENCE_LSTM",
       "b:activation f:cell_clip f:proj_clip b:time_major b:asymmetric_quantize_inputs"},
      {"SVDF", "i:rank b:activation"},
      {"BATCH_MATMUL", "b:adj_x b:adj_y"},
      {"GELU", "b:approximate"},
      {"GATHER", "i:axis i:batch_dims"},
      {"MIRROR_PAD", "b:symmetric"},
      {"SPACE_TO_DEPTH", "i:block_size"},
      {"DEPTH_TO_SPACE", "i:block_size"},
      {"CUMSUM", "b:exclusive b:reverse"},
      {"VAR_HANDLE", "s:container s:shared_name"},
      {"SOFTMAX", "f:beta"},
      {"LEAKY_RELU", "f:alpha"},
      {"CONCATENATION", "i:axis b:activation"},
      {"RESHAPE", "l:new_shape"},
      {"SQUEEZE", "l:axes"},
      {"PACK", "i:values_count i:axis"},
      {"UNPACK", "i:num i:axis"},
      {"STRIDED_SLICE",
       "i:begin_mask i:end_mask i:ellipsis_mask i:new_axis_mask i:shrink_axis_mask b:offset"}};
  return others.contains(op) ? others.at(op) : "";
}

void read_options(const Table& options, Node& node) {
  std::istringstream fields(options_of(node.type));
  std::string word;
  for (int field = 0; fields >> word; ++field) {
    Attribute& value = node.attributes[word.substr(2)];
    switch (word[0]) {
      case 'b': value = Integers{options.get<uint8_t>(field)}; break;
      case 'f': value = std::vector<double>{options.get<float>(field)}; break;
      case 'l': value = options.list<int32_t>(field); break;
      case 's': value = std::vector{options.text(field)}; break;
      default: value = Integers{options.get<int32_t>(field, word[0] == '1' ? 1 : 0)};
    }
  }
}

/// By convention a custom op's options are a FlexBuffer map, of numbers and lists of them.
void read_custom_options(const std::vector<uint8_t>& bytes, Node& node) {
  if (bytes.empty() || !flexbuffers::VerifyBuffer(bytes.data(), bytes.size())) return;
  const flexbuffers::Map options = flexbuffers::GetRoot(bytes).AsMap();
  for (size_t i = 0; i < options.size(); ++i) {
    const flexbuffers::Reference value = options.Values()[i];
    std::vector<flexbuffers::Reference> items;
    for (size_t k = 0; k < value.AsVector().size(); ++k) items.push_back(value.AsVector()[k]);
    for (size_t k = 0; k < value.AsTypedVector().size(); ++k)
      items.push_back(value.AsTypedVector()[k]);
    if (value.IsNumeric() || value.IsBool()) items = {value};
    Integers integers;
    std::vector<double> reals;
    for (const flexbuffers::Reference& each : items) {
      integers.push_back(each.IsFloat() ? 0 : each.AsInt64());
      reals.push_back(each.AsDouble());
    }
    node.attributes[options.Keys()[i].AsKey()] =
        std::ranges::any_of(items, &flexbuffers::Reference::IsFloat) ? Attribute(reals) : integers;
  }
}

template <typename Item>
const Item& item(const std::vector<Item>& items, int64_t index) {
  Table::expect(index >= 0 && index < std::ssize(items));
  return items[static_cast<size_t>(index)];
}

enum TensorField : uint8_t { shape, type, buffer, name, quantization, is_variable, sparsity };
constexpr uint8_t int4_code = 17;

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
  const Table parameters = tensor.table(quantization);
  spec.quantization = {parameters.list<float, double>(2), parameters.list<int64_t>(3)};
  if (spec.quantization.zero_points.empty()) spec.quantization.zero_points = {0};
  if (std::ranges::any_of(spec.quantization.scales,
                          [](double scale) { return !(scale >= 0 && scale < 1e30); }) ||
      std::ranges::any_of(spec.quantization.zero_points,
                          [](int64_t zero) { return zero < INT16_MIN || zero > INT16_MAX; })) {
    throw Error("tensor \"{}\" has a scale or zero point that is out of range", spec.name);
  }
  return spec;
}

/// Two to a byte, the first in the low half.
Array from_int4(const Integers& dims, Bytes data) {
  const int64_t needed = (Array::bytes_for(DType::int8, dims) + 1) / 2;
  if (needed != std::ssize(data))
    throw Error("its shape needs {} bytes of data, but it has {}", needed, data.size());
  const Array values(DType::int8, dims);
  for (size_t i = 0; std::byte& value : values.bytes()) {
    const auto high = static_cast<int8_t>(data[i / 2] << (i % 2 == 0 ? 4 : 0));
    value = static_cast<std::byte>(high >> 4);
    ++i;
  }
  return values;
}

std::string name_of(const Table& code) {
  const int32_t number = std::max<int32_t>(code.get<int8_t>(0), code.get<int32_t>(3));
  std::istringstream names(op_names);
  std::string name;
  for (int32_t i = 0; i <= number; ++i) {
    if (!(names >> name)) return fmt::format("builtin {}", number);
  }
  return name;
}

class GraphReader {
 public:
  GraphReader(const Table& root, Bytes file)
      : file_(file), codes_(root.tables(1)), subgraphs_(root.tables(2)), buffers_(root.tables(4)) {}

  ModelGraph read() {
    const Table& main = item(subgraphs_, 0);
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
    resolve_variables(graph_, variable_tensors_);
    return std::move(graph_);
  }

 private:
  /// Of a subgraph's tensors, by number.
  using Names = std::vector<std::string>;

  static Names named(const Integers& tensors, const Names& names) {
    Names list;
    for (const int64_t tensor : tensors) list.push_back(tensor == -1 ? "" : item(names, tensor));
    return list;
  }

  std::vector<Table> ops_of(const Table& subgraph) const {
    if (graph_.nodes.size() + subgraph.bytes<uint32_t>(3).size() / sizeof(uint32_t) > max_nodes)
      throw Error("the model has more nodes than the limit of {}", max_nodes);
    return subgraph.tables(3);
  }

  void read_initialiser(const Table& subgraph) {
    const Names names = read_tensors(subgraph);
    for (size_t number = 0; const Table& op : ops_of(subgraph))
      graph_.nodes.push_back(read_op(op, number++, names));
  }

  Node read_op(const Table& op, size_t number, const Names& names) const {
    const Table& code = item(codes_, op.get<uint32_t>(0));
    Node node;
    node.dialect = name_of(code) == "CUSTOM" ? Dialect::custom : Dialect::tflite;
    node.type = node.dialect == Dialect::custom ? code.text(1) : name_of(code);
    node.label = fmt::format("{} \"{}\"", node.type, number);
    node.inputs = named(op.list<int32_t>(1), names);
    node.outputs = named(op.list<int32_t>(2), names);
    if (node.dialect == Dialect::custom) {
      read_custom_options(op.list<uint8_t, uint8_t>(5), node);
    } else {
      read_options(op.table(4), node);
    }
    return node;
  }

  Names read_tensors(const Table& subgraph) {
    Names names;
    for (const Table& tensor : subgraph.tables(0)) {
      const TensorSpec& spec = declare_distinct(graph_, read_spec(tensor));
      names.push_back(spec.name);
      within(fmt::format("tensor \"{}\"", spec.name), [&] { read_values(tensor, spec); });
      if (tensor.get<uint8_t>(is_variable) != 0) variable_tensors_.insert(spec.name);
    }
    return names;
  }

  void read_values(const Table& tensor, const TensorSpec& spec) {
    const Bytes data = data_of(item(buffers_, tensor.get<uint32_t>(buffer)));
    const Integers dims = tensor.list<int32_t>(shape);
    if (data.empty() && std::ranges::count(dims, 0) == 0) return;
    if (spec.dtype == DType::none) throw Error("the type {} is not supported", spec.foreign_type);
    if (tensor.table(sparsity)) throw Error("sparse weights are not supported");
    // Converters let equal tensors share a buffer.
    const auto code = tensor.get<uint8_t>(type);
    Array& values = arrays_[{data.data(), data.size(), code}];
    if (values.dtype() == DType::none)
      values = code == int4_code ? from_int4(dims, data) : Array(spec.dtype, dims, data);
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

  Bytes file_;
  std::vector<Table> codes_;
  std::vector<Table> subgraphs_;
  std::vector<Table> buffers_;
  std::map<std::tuple<const std::byte*, size_t, uint8_t>, Array> arrays_;
  std::set<std::string> variable_tensors_;
  ModelGraph graph_;
};

}  // namespace

Model read_tflite(const std::string& bytes, const std::filesystem::path& path) {
  const auto* start = reinterpret_cast<const uint8_t*>(bytes.data());
  Table::expect(bytes.size() >= 8 && bytes.size() < FLATBUFFERS_MAX_BUFFER_SIZE &&
                flatbuffers::BufferHasIdentifier(start, "TFL3"));
  constexpr flatbuffers::uoffset_t max_tables = 16 * max_nodes;
  flatbuffers::Verifier verifier(start, bytes.size(), max_nesting, max_tables);
  const Table root(start + flatbuffers::ReadScalar<uint32_t>(start), verifier);
  return {path.stem().string(), {}, GraphReader(root, bytes_of(bytes)).read()};
}

}  // namespace kpack
