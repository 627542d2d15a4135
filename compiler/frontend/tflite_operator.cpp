#include "compiler/frontend/tflite_operator.h"

#include <flatbuffers/flexbuffers.h>

#include <sstream>

namespace kpack::tflite {
namespace {

using Integers = std::vector<int64_t>;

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

/// One of the schema's tables of options.
struct OptionsLayout {
  uint8_t type;          ///< Its number in the union of all of them.
  std::string_view ops;  ///< Those that take it, each between spaces.
  /// Every field in order, after its type: b is a byte, i an int, f a float, l a list of ints and s
  /// a string. B and I default to 1. A field of type x is reported only as being there.
  std::string_view fields;
};

constexpr OptionsLayout layouts[] = {
    {1, " CONV_2D ",
     "b:padding i:stride_w i:stride_h b:activation I:dilation_w I:dilation_h "
     "b:quantized_bias_type"},
    {2, " DEPTHWISE_CONV_2D ",
     "b:padding i:stride_w i:stride_h i:depth_multiplier b:activation I:dilation_w I:dilation_h"},
    {5, " AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D ",
     "b:padding i:stride_w i:stride_h i:filter_w i:filter_h b:activation"},
    {6, " SVDF ", "i:rank b:activation b:asymmetric_quantize_inputs"},
    {8, " FULLY_CONNECTED ",
     "b:activation b:weights_format b:keep_num_dims b:asymmetric_quantize_inputs "
     "b:quantized_bias_type x:quant_spec"},
    {9, " SOFTMAX ", "f:beta"},
    {10, " CONCATENATION ", "i:axis b:activation"},
    {11, " ADD ", "b:activation B:pot_scale_int16"},
    {12, " L2_NORMALIZATION ", "b:activation"},
    {15, " RESIZE_BILINEAR ", "i:old_height i:old_width b:align_corners b:half_pixel_centers"},
    {17, " RESHAPE ", "l:new_shape"},
    {19, " SPACE_TO_DEPTH ", "i:block_size"},
    {21, " MUL ", "b:activation"},
    {23, " GATHER ", "i:axis i:batch_dims"},
    {27, " MEAN SUM REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD ", "b:keep_dims"},
    {28, " SUB ", "b:activation B:pot_scale_int16"},
    {29, " DIV ", "b:activation"},
    {30, " SQUEEZE ", "l:axes"},
    {32, " STRIDED_SLICE ",
     "i:begin_mask i:end_mask i:ellipsis_mask i:new_axis_mask i:shrink_axis_mask b:offset"},
    {35, " SPLIT ", "i:num_splits"},
    {37, " CAST ", "b:in_data_type b:out_data_type"},
    {40, " ARG_MAX ", "b:output_type"},
    {49, " TRANSPOSE_CONV ", "b:padding i:stride_w i:stride_h b:activation b:quantized_bias_type"},
    {55, " SHAPE ", "b:out_type"},
    {57, " ARG_MIN ", "b:output_type"},
    {59, " PACK ", "i:values_count i:axis"},
    {61, " ONE_HOT ", "i:axis"},
    {64, " UNPACK ", "i:num i:axis"},
    {71, " UNIDIRECTIONAL_SEQUENCE_LSTM ",
     "b:activation f:cell_clip f:proj_clip b:time_major b:asymmetric_quantize_inputs "
     "b:diagonal_recurrent_tensors"},
    {74, " RESIZE_NEAREST_NEIGHBOR ", "b:align_corners b:half_pixel_centers"},
    {75, " LEAKY_RELU ", "f:alpha"},
    {77, " MIRROR_PAD ", "b:symmetric"},
    {79, " SPLIT_V ", "i:num_splits"},
    {87, " REVERSE_SEQUENCE ", "i:time_axis i:batch_axis"},
    {92, " IF ", "i:then_subgraph i:else_subgraph"},
    {93, " WHILE ", "i:cond_subgraph i:body_subgraph"},
    {94, " DEPTH_TO_SPACE ", "i:block_size"},
    {101, " BATCH_MATMUL ", "b:adj_x b:adj_y b:asymmetric_quantize_inputs"},
    {102, " CUMSUM ", "b:exclusive b:reverse"},
    {103, " CALL_ONCE ", "i:init_subgraph"},
    {111, " VAR_HANDLE ", "s:container s:shared_name"},
    {116, " GELU ", "b:approximate"},
};

/// A field that a later schema added gets its number for a name, so that it can be refused.
void read_fields(const Table& options, std::string_view fields, Node& node) {
  std::istringstream words{std::string(fields)};
  int field = 0;
  for (std::string word; words >> word; ++field) {
    if (word[0] == 'x' && !options.has(field)) continue;
    Attribute& value = node.attributes[word.substr(2)];
    switch (word[0]) {
      case 'b':
      case 'B': value = Integers{options.get<uint8_t>(field, word[0] == 'B' ? 1 : 0)}; break;
      case 'i':
      case 'I': value = Integers{options.get<int32_t>(field, word[0] == 'I' ? 1 : 0)}; break;
      case 'f': value = std::vector<double>{options.get<float>(field)}; break;
      case 'l': value = options.list<int32_t>(field); break;
      case 's': value = std::vector{options.text(field)}; break;
      default: break;
    }
  }
  for (; field < options.field_count(); ++field) {
    if (options.has(field)) node.attributes.try_emplace(fmt::format("field {}", field));
  }
}

enum OperatorField : uint8_t { options_type = 3, builtin_options, custom_options };

void read_options(const Table& op, Node& node) {
  const auto* own = std::ranges::find_if(layouts, [&](const OptionsLayout& layout) {
    return layout.ops.find(' ' + node.type + ' ') != std::string_view::npos;
  });
  const auto* given =
      std::ranges::find(layouts, op.get<uint8_t>(options_type), &OptionsLayout::type);
  // As in the interpreters, another op's table of options counts as none.
  read_fields(own == given ? op.table(builtin_options) : Table(),
              own != std::end(layouts) ? own->fields : "", node);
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

/// MediaPipe's ops have the ints of a C struct instead. Gives whether the node is one of those.
bool read_struct_options(const std::vector<uint8_t>& bytes, Node& node) {
  std::vector<std::string> names = {"padding", "stride_w", "stride_h"};
  if (node.type == "MaxPoolingWithArgmax2D" || node.type == "MaxUnpooling2D") {
    names.insert(names.end(), {"filter_w", "filter_h", "activation"});
  } else if (node.type != "Convolution2DTransposeBias") {
    return false;
  }
  for (size_t i = 0; i < std::min(names.size(), bytes.size() / sizeof(int32_t)); ++i)
    node.attributes[names[i]] =
        Integers{flatbuffers::ReadScalar<int32_t>(&bytes[i * sizeof(int32_t)])};
  return true;
}

}  // namespace

std::string name_of(const Table& code) {
  const int32_t number = std::max<int32_t>(code.get<int8_t>(0), code.get<int32_t>(3));
  std::istringstream names(op_names);
  std::string name;
  for (int32_t i = 0; i <= number; ++i) {
    if (!(names >> name)) return fmt::format("builtin {}", number);
  }
  return name;
}

Node read_operator(const Table& op, const Table& code) {
  Node node;
  node.type = name_of(code);
  node.dialect = node.type == "CUSTOM" ? Dialect::custom : Dialect::tflite;
  if (node.dialect == Dialect::custom) {
    node.type = code.text(1);
    const std::vector<uint8_t> bytes = op.list<uint8_t, uint8_t>(custom_options);
    if (!read_struct_options(bytes, node)) read_custom_options(bytes, node);
  } else {
    read_options(op, node);
  }
  return node;
}

}  // namespace kpack::tflite
