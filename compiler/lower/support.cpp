#include "compiler/lower/support.h"

#include <fmt/format.h>

#include "compiler/frontend/onnx.h"
#include "compiler/frontend/onnx_tensor.h"
#include "compiler/lower/foreign.h"
#include "compiler/ops/kop/ops.h"

namespace kpack {
namespace {

/// Whether a node of an opset past `newest_opset` can be taken to mean what it does in that one.
///
/// Nearly every revision of an op only adds types, attributes, inputs or outputs, and a node that
/// uses such an addition is refused for it. A revision that gives an old node a new meaning cannot
/// be seen in the file. So we trust the ops that have gone without one since opset 20, and not
/// these, which have had one or are younger than that.
bool is_settled(const std::string& op) {
  static const std::set<std::string> unsettled = {"Attention",
                                                  "BitCast",
                                                  "CausalConvWithState",
                                                  "CumProd",
                                                  "DequantizePacked",
                                                  "Expm1",
                                                  "GeGLU",
                                                  "GroupNormalization",
                                                  "GroupedMatMul",
                                                  "HammingWindow",
                                                  "LinearAttention",
                                                  "Log1p",
                                                  "LogCumSumExp",
                                                  "Pack",
                                                  "RMSNormalization",
                                                  "RotaryEmbedding",
                                                  "SwiGLU",
                                                  "Swish",
                                                  "TensorScatter",
                                                  "Unpack"};
  return !unsettled.contains(op);
}

/// Each fault is reported once for each type of op, at the first node that has it.
class Survey {
 public:
  explicit Survey(const Placement& placement) : placement_(placement) {}

  void visit(const ModelGraph& graph, const std::string& source) {
    for (const Node& node : graph.nodes) {
      if (is_foreign(node, placement_)) continue;
      for (const std::string& fault : faults_of(node)) {
        if (seen_.emplace(node.type, fault).second)
          lines.push_back(fmt::format("{}: {}: {}", source, node.label, fault));
      }
      for (const auto& [name, attribute] : node.attributes) {
        if (const auto* body = std::get_if<std::shared_ptr<const ModelGraph>>(&attribute))
          visit(**body, source);
      }
    }
  }

  std::vector<std::string> lines;

 private:
  std::vector<std::string> faults_of(const Node& node) const {
    const kop::Definition* users = find_users_op(node, placement_);
    const OpDefinition* builtin = OpTable::builtin().find(node);
    if (node.dialect == Dialect::function) return {};
    if (users == nullptr && builtin == nullptr) return {"unsupported op " + node.type};
    // The vendor's files describe an op to its own tools too, with attributes that only those read.
    if (node.dialect == Dialect::ascend) return {};
    if (node.dialect == Dialect::onnx && node.opset > newest_opset && !is_settled(node.type)) {
      return {
          fmt::format("opset {} may have changed this op; export the model with opset {} or older",
                      node.opset, newest_opset)};
    }
    return unknown_attributes(node,
                              users != nullptr ? kop::attributes_of(*users) : builtin->attributes);
  }

  const Placement& placement_;
  std::set<std::pair<std::string, std::string>> seen_;
};

}  // namespace

const kop::Definition* find_users_op(const Node& node, const Placement& placement) {
  const bool may_be = placement.library != nullptr &&
                      (node.dialect == Dialect::custom || node.dialect == Dialect::ascend);
  return may_be && placement.library->contains(node.type) ? &placement.library->at(node.type)
                                                          : nullptr;
}

void check_narrow_inputs(const Node& node, const Call& call, const Placement& placement) {
  for (size_t i = 0; i < call.inputs().size(); ++i) {
    if (!NarrowType::of(call.input_spec(i))) continue;
    const bool is_builtin =
        !is_foreign(node, placement) && find_users_op(node, placement) == nullptr;
    const OpDefinition* op = is_builtin ? OpTable::builtin().find(node) : nullptr;
    if (op == nullptr || !op->takes_narrow(i))
      throw Error("input {}: the type {} is not supported", i, call.input_spec(i)->foreign_type);
  }
}

void check_support(const std::vector<Model>& models, const Placement& placement) {
  Survey survey(placement);
  for (const Model& model : models) survey.visit(model.graph, model.source);
  if (survey.lines.empty()) return;
  throw Error("{}\n  `kpack ops` lists the supported ops, and a .kop file can define others{}",
              fmt::join(survey.lines, "\n"),
              placement.accelerator == nullptr
                  ? ""
                  : "\n  an op of a JSON file may also name a kernel with the \"tbe\" key, or be "
                    "left to atc, if that is on the PATH");
}

}  // namespace kpack
