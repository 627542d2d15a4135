#include "compiler/ir/verify.h"

#include <algorithm>

#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

const char* fault_in(const Tensor& tensor, const Compute& compute) {
  if (extents_of(compute.axes) != tensor.shape()) return "its axes do not span its shape";
  if (compute.body.dtype() != tensor.dtype()) return "its body has another type";
  return is_outside_reductions(compute.body, compute) ? nullptr
                                                      : "it uses an index that is unbound";
}

bool takes(const Graph& graph, const std::vector<Tensor>& operands) {
  return std::ranges::equal(graph.inputs, operands, {}, &Tensor::dtype, &Tensor::dtype);
}

const char* fault_in(const Tensor& tensor, const Graph& graph) {
  const std::vector<Tensor>& operands = tensor->operands;
  if (tensor.is_inside_kernel()) return "it belongs inside a kernel";
  if (tensor.as<Placeholder>() != nullptr && std::ranges::count(graph.inputs, tensor) == 0)
    return "it is no input of its graph";
  const auto is_call = [](const Tensor& operand) { return operand.dtype() == DType::none; };
  if (std::ranges::count_if(operands, is_call) != (tensor.as<Result>() != nullptr ? 1 : 0))
    return "only a result may read a call, and it reads just one";
  if (!std::ranges::all_of(graphs_in(tensor), [&](const Graph& g) { return takes(g, operands); }))
    return "its operands do not suit the graph inside it";
  const auto* compute = tensor.as<Compute>();
  return compute != nullptr ? fault_in(tensor, *compute) : nullptr;
}

}  // namespace

std::optional<std::string> find_fault(const Graph& graph) {
  for (const Report& report : graph.reports) {
    if (graphs_in(report.value).empty() &&
        (report.value.dtype() != DType::int64 || report.value.size() != 1))
      return report.message + ": a dim's value is not one int64";
  }
  for (const Tensor& tensor : tensors_of(graph)) {
    if (const char* fault = fault_in(tensor, graph)) return tensor->origin.text + ": " + fault;
    for (const Graph& inner : graphs_in(tensor)) {
      if (auto fault = find_fault(inner)) return fault;
    }
  }
  return std::nullopt;
}

}  // namespace kpack
