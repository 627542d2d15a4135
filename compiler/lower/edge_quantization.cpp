#include "compiler/lower/edge_quantization.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "compiler/ir/evaluate.h"

namespace kpack {
namespace {

/// Which inputs of a node are a scale and a zero point.
struct Operands {
  size_t scale;
  size_t zero_point;
};

std::string_view onnx_type_of(const Node& node) {
  constexpr std::string_view vendor = "com.microsoft.";
  if (node.dialect != Dialect::onnx && node.dialect != Dialect::custom) return {};
  const std::string_view type = node.type;
  return type.starts_with(vendor) ? type.substr(vendor.size()) : type;
}

bool is_linear(std::string_view type) { return type.starts_with("QLinear") || type == "QGemm"; }

std::optional<Operands> operands_for_input(const Node& node, size_t input) {
  const std::string_view type = onnx_type_of(node);
  if (type == "MatMulIntegerToFloat" && input < 2) return Operands{input + 2, input + 4};
  if (type != "DequantizeLinear" && !is_linear(type)) return std::nullopt;
  // Each tensor is followed by its scale and its zero point.
  const size_t first = type == "QLinearConcat" ? 2 : type == "QLinearWhere" ? 1 : 0;
  const bool is_bias = type == "QGemm" && input == 6;
  if (input % 3 != first || is_bias) return std::nullopt;
  return Operands{input + 1, input + 2};
}

std::optional<Operands> operands_for_output(const Node& node) {
  static const std::map<std::string_view, size_t> scales = {
      {"QuantizeLinear", 1}, {"QLinearConcat", 0},
      {"QLinearSigmoid", 3}, {"QLinearLeakyRelu", 3},
      {"QLinearSoftmax", 3}, {"QLinearGlobalAveragePool", 3},
      {"QLinearConv", 6},    {"QLinearAveragePool", 3},
      {"QLinearMatMul", 6},  {"QLinearAdd", 6},
      {"QLinearMul", 6},     {"QLinearWhere", 7},
      {"QGemm", 7}};
  const auto found = scales.find(onnx_type_of(node));
  if (found == scales.end()) return std::nullopt;
  return Operands{found->second, found->second + 1};
}

/// Whether the integers of its result stand for what those of an input do.
bool passes_on(const Node& node, size_t input) {
  static const std::set<std::string_view> from_first = {
      "Clip",      "DepthToSpace", "Expand",  "Flatten",     "Gather",   "GatherElements",
      "GatherND",  "Identity",     "MaxPool", "NhwcMaxPool", "Pad",      "ReduceMax",
      "ReduceMin", "Relu",         "Reshape", "Resize",      "Slice",    "SpaceToDepth",
      "Split",     "Squeeze",      "Tile",    "Transpose",   "Unsqueeze"};
  const std::string_view type = onnx_type_of(node);
  return type == "Concat" || (input == 0 && from_first.contains(type));
}

/// A Split has several results. Any other op's second is something else, such as MaxPool's indices.
std::span<const std::string> results_of(const Node& node) {
  const std::span<const std::string> all = node.outputs;
  return node.type == "Split" || all.empty() ? all : all.first(1);
}

int64_t integer_attribute(const Node& node, const std::string& name, int64_t otherwise) {
  const auto found = node.attributes.find(name);
  const auto* values =
      found != node.attributes.end() ? std::get_if<std::vector<int64_t>>(&found->second) : nullptr;
  return values != nullptr && !values->empty() ? values->front() : otherwise;
}

/// Collects what the ops around one tensor say of it. An item with no scales is unknown.
class Search {
 public:
  Search(const ModelGraph& graph, const ValueLookup& value_of)
      : graph_(graph), value_of_(value_of) {}

  Quantization run(const std::string& name) {
    ask_maker(name, false);
    if (answers_.empty()) {
      seen_.clear();
      ask_readers(name, false);
    }
    const bool agree = std::ranges::adjacent_find(answers_, std::not_equal_to()) == answers_.end();
    return agree && !answers_.empty() ? answers_.front() : Quantization();
  }

 private:
  void ask_maker(const std::string& name, bool has_moved) {
    if (!seen_.insert(name).second) return;
    for (const Node& node : graph_.nodes) {
      if (std::ranges::count(results_of(node), name) == 0) continue;
      if (const auto operands = operands_for_output(node)) note(node, *operands, has_moved);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (passes_on(node, i)) ask_maker(node.inputs[i], has_moved || node.type != "Identity");
      }
    }
  }

  void ask_readers(const std::string& name, bool has_moved) {
    if (name.empty() || !seen_.insert(name).second) return;
    for (const Node& node : graph_.nodes) {
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] != name) continue;
        if (const auto operands = operands_for_input(node, i)) note(node, *operands, has_moved);
        if (!passes_on(node, i)) continue;
        for (const std::string& result : results_of(node))
          ask_readers(result, has_moved || node.type != "Identity");
      }
    }
  }

  /// Scales along an axis say nothing of a tensor whose values have moved since.
  void note(const Node& node, Operands operands, bool has_moved) {
    const Quantization found = read(node, operands);
    const bool has_axis = onnx_type_of(node).ends_with("uantizeLinear") && !has_moved &&
                          integer_attribute(node, "block_size", 0) == 0;
    answers_.push_back(found.scales.size() == 1 || has_axis ? found : Quantization());
  }

  Quantization read(const Node& node, Operands operands) const {
    const auto name_at = [&](size_t i) { return i < node.inputs.size() ? node.inputs[i] : ""; };
    const Tensor scale = value_of_(name_at(operands.scale));
    const Tensor zero = value_of_(name_at(operands.zero_point));
    if (!scale || !scale->is_constant || (zero && !zero->is_constant)) return {};
    const Array scales = evaluate(scale);
    const Array zeros = zero ? evaluate(zero) : Array(DType::int32, {1});
    if (zeros.size() != 1 && zeros.size() != scales.size()) return {};
    Quantization result;
    for (int64_t i = 0; i < scales.size(); ++i) {
      result.scales.push_back(scales.real(i));
      result.zero_points.push_back(std::llround(zeros.real(i % zeros.size())));
    }
    if (scales.size() > 1) result.axis = integer_attribute(node, "axis", 1);
    return result;
  }

  const ModelGraph& graph_;
  const ValueLookup& value_of_;
  std::set<std::string> seen_;
  std::vector<Quantization> answers_;
};

Quantization declared_for(const ModelGraph& graph, const std::string& name) {
  const auto input = std::ranges::find(graph.inputs, name, &TensorSpec::name);
  if (input != graph.inputs.end()) return input->quantization;
  const auto other = graph.declared.find(name);
  return other != graph.declared.end() ? other->second.quantization : Quantization();
}

}  // namespace

std::shared_ptr<const schema::QuantizationT> edge_quantization(const ModelGraph& graph,
                                                               const std::string& name,
                                                               const ValueLookup& value_of) {
  const Tensor tensor = value_of(name);
  if (!tensor || !is_integer(tensor.dtype())) return nullptr;
  Quantization found = declared_for(graph, name);
  if (found.scales.empty()) found = Search(graph, value_of).run(name);

  // Converters write a scale of 0 for plain integers.
  const auto is_finite = [](double scale) { return std::isfinite(static_cast<float>(scale)); };
  if (std::ranges::count(found.scales, 0.0) == std::ssize(found.scales) ||
      !std::ranges::all_of(found.scales, is_finite))
    return nullptr;
  const int64_t axis = found.axis < 0 ? found.axis + tensor.rank() : found.axis;
  if (found.scales.size() > 1 && (axis < 0 || axis >= tensor.rank())) return nullptr;

  const auto record = std::make_shared<schema::QuantizationT>();
  for (size_t i = 0; i < found.scales.size(); ++i) {
    record->scales.push_back(static_cast<float>(found.scales[i]));
    record->zero_points.push_back(static_cast<int32_t>(found.zero_points.at(i)));
  }
  record->axis = static_cast<uint32_t>(axis);
  return record;
}

}  // namespace kpack
