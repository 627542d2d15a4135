#include <fmt/format.h>

#include "compiler/ir/print.h"
#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

/// A constant's values are left out if there are more.
constexpr int64_t max_shown_values = 8;

class GraphPrinter {
 public:
  std::string print(const Graph& graph, int depth) {
    const std::string indent(2 * static_cast<size_t>(depth), ' ');
    std::string text;
    for (const Tensor& tensor : tensors_of(join_lists(graph.inputs, roots_of(graph)))) {
      const std::string& name = names_[tensor] = fmt::format("t{}", count_++);
      text += fmt::format("{}{}{} = {}", indent, name, type_of(tensor), head_of(tensor));
      if (tensor.as<Array>() == nullptr && !tensor->origin.text.empty())
        text += "  # " + on_one_line(tensor->origin.text);
      text += '\n' + body_of(tensor, depth + 1);
    }
    for (const Report& report : graph.reports)
      text += fmt::format("{}dim {} = {}\n", indent, report.dim->name, names_[report.value]);
    for (const Guard& guard : graph.guards)
      text += fmt::format("{}require {} >= 0\n", indent, to_string(guard.at_least_zero));
    for (const Pin& pin : graph.pins)
      text += fmt::format("{}pin {} to stream {}\n", indent, names_[pin.result], pin.stream);
    return text + fmt::format("{}return {}\n", indent, list(graph.outputs));
  }

 private:
  static std::vector<Tensor> join_lists(std::vector<Tensor> a, const std::vector<Tensor>& b) {
    a.insert(a.end(), b.begin(), b.end());
    return a;
  }

  static std::string type_of(const Tensor& tensor) {
    if (tensor.dtype() == DType::none) return {};
    return fmt::format(": {}{}", name_of(tensor.dtype()), to_string(tensor.shape()));
  }

  std::string list(const std::vector<Tensor>& tensors) {
    std::vector<std::string> names;
    for (const Tensor& tensor : tensors) names.push_back(names_[tensor]);
    return fmt::format("{}", fmt::join(names, ", "));
  }

  std::string head_of(const Tensor& tensor) {
    const std::string operands = list(tensor->operands);
    if (tensor.as<Placeholder>() != nullptr) return "input";
    if (tensor.as<Compute>() != nullptr) return "compute";
    if (const auto* array = tensor.as<Array>()) {
      if (array->size() > max_shown_values) return "constant";
      std::vector<double> values;
      for (int64_t i = 0; i < array->size(); ++i) values.push_back(array->real(i));
      return fmt::format("constant {{{:g}}}", fmt::join(values, ", "));
    }
    if (const auto* result = tensor.as<Result>())
      return fmt::format("result {} of {}", result->index, operands);
    if (const auto* branch = tensor.as<Branch>())
      return fmt::format("branch({}) on {}", operands, to_string(branch->condition));
    if (const auto* loop = tensor.as<Loop>())
      return fmt::format("loop({}) of {} trips", operands, to_string(loop->trips));
    if (tensor.as<Procedure>() != nullptr) return fmt::format("procedure({})", operands);
    return fmt::format("{}({})", tensor.as<Launch>() != nullptr ? "launch" : "foreign", operands);
  }

  std::string body_of(const Tensor& tensor, int depth) {
    Printer printer;
    if (const auto* compute = tensor.as<Compute>()) {
      for (const Tensor& operand : tensor->operands) printer.name(operand, names_[operand]);
      return printer.print(*compute, depth);
    }
    if (const auto* procedure = tensor.as<Procedure>()) {
      for (size_t i = 0; i < procedure->inputs.size(); ++i)
        printer.name(procedure->inputs[i], names_[tensor->operands[i]]);
      for (size_t i = 0; i < procedure->outputs.size(); ++i)
        printer.name(procedure->outputs[i], fmt::format("out{}", i));
      return printer.print(procedure->body, depth);
    }
    std::string text;
    for (const Graph& graph : graphs_in(tensor)) text += print(graph, depth);
    return text;
  }

  std::map<Tensor, std::string> names_;
  size_t count_ = 0;
};

}  // namespace

std::string on_one_line(std::string text) {
  std::ranges::replace_if(text, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  return text;
}

std::string to_string(const Graph& graph) { return GraphPrinter().print(graph, 1); }

}  // namespace kpack
