#include "compiler/passes/ai_core/use_ai_core.h"

#include <fmt/format.h>

#include <set>

#include "compiler/codegen/ai_core/vector_kernel.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/ai_core/launches.h"
#include "compiler/passes/ai_core/merge_rows.h"
#include "compiler/passes/ai_core/use_cube.h"
#include "compiler/passes/analysis/nest.h"
#include "compiler/passes/graph/fold_constants.h"
#include "compiler/passes/graph/fold_scales.h"
#include "compiler/passes/graph/fuse.h"
#include "packer/support/error.h"

namespace kpack {
namespace {

/// Tiles have fixed sizes, so a reduction whose length follows an index runs to its greatest.
Expr at_full_length(const Expr& x) {
  if (!x.is(Op::reduce)) return x;
  std::vector<Var> vars = x->bound;
  Expr term = x[0];
  for (size_t i = vars.size(); i-- > 0;) {
    const Dim extent = vars[i].extent();
    if (extent.is_constant() || extent.range().high > INT32_MAX) continue;
    const Var full = Var::index(std::max<int64_t>(extent.range().high, 0));
    term = when(Dim(full) < extent, substitute(term, vars[i], full + vars[i].low()),
                identity_of(x->combiner, x.dtype()));
    vars[i] = full;
  }
  return reduce(x->combiner, vars, term);
}

/// Ops widen float16 operands in a Compute of their own, but either core can do so as it loads.
Expr widened_on_load(const Expr& x) {
  const auto* source = x.is(Op::load) ? tensor_of(x).as<Compute>() : nullptr;
  if (source == nullptr || x.dtype() != DType::float32) return x;
  const Expr& body = source->body;
  const bool widens =
      body.is(Op::cast) && body[0].is(Op::load) && body[0].dtype() == DType::float16;
  return widens ? element_read_by(x) : x;
}

/// A cube core does nothing but its product, so that is stored, as an output would be. So is what
/// passes between the device and the CPU, or an op for one would take its neighbours to the other.
Graph fuse_for_ai_core(Graph graph, bool keeps_branches) {
  const size_t outputs = graph.outputs.size();
  std::set<Tensor> stored;
  for (const Tensor& tensor : tensors_of(graph)) {
    if (has_cube_product(tensor)) stored.insert(tensor);
    const bool is_for_cpu = why_not_on_ai_core(tensor).has_value();
    if (is_for_cpu && tensor.as<Compute>() != nullptr && is_float(tensor.dtype()) &&
        tensor->dims.empty())
      stored.insert(tensor);
    for (const Tensor& operand : tensor->operands) {
      if (is_for_cpu && is_float(operand.dtype()) && suits_ai_core(operand)) stored.insert(operand);
    }
  }
  graph.outputs.insert(graph.outputs.end(), stored.begin(), stored.end());
  graph = fold_scales(fuse(std::move(graph), keeps_branches));
  graph.outputs.resize(outputs);
  return graph;
}

Tensor on_vector_cores(const Tensor& tensor, const Accelerator& chip) {
  std::vector<VectorPiece> pieces;
  for (const Nest& nest : regular_nests(nest_of(tensor))) {
    if (volume(extents_of(nest.axes)) != 0)
      pieces.push_back({nest.axes, nest.position, nest.value});
  }
  return launch_result(within(tensor->origin.text,
                              [&] { return write_vector_kernel(pieces, tensor.dtype(), chip); }),
                       tensor);
}

void refuse_what_is_left(const Graph& graph) {
  std::vector<std::string> lines;
  std::set<std::string> seen;
  for (const Tensor& tensor : tensors_of(graph)) {
    const std::optional<std::string> reason = why_not_on_ai_core(tensor);
    // One open dim would otherwise be reported for every op of a model.
    if (reason && seen.insert(tensor->dims.empty() ? tensor->origin.text : *reason).second)
      lines.push_back(fmt::format("{}: {}", tensor->origin.text, *reason));
  }
  if (lines.empty()) return;
  throw Error(
      "kpack cannot make AI Core code for\n  {}\n  pass --allow-fallback to run such ops on the "
      "CPU; an op of a JSON file may also name a kernel with the \"tbe\" key",
      fmt::join(lines, "\n  "));
}

}  // namespace

Graph use_ai_core(Graph graph, const Accelerator& chip, bool allows_fallback, bool keeps_branches) {
  graph = rewrite_bodies(std::move(graph), [](const Tensor& tensor, const Compute& compute) {
    if (!tensor->dims.empty()) return compute.body;
    return Rewriter(widened_on_load)(Rewriter(at_full_length)(compute.body));
  });
  graph = fuse_for_ai_core(fold_constants(std::move(graph)), keeps_branches);
  graph = fold_constants(use_cube(std::move(graph), chip));
  graph = rewrite_graph(merge_rows(std::move(graph)), [&](const Tensor&, const Tensor& tensor) {
    return suits_ai_core(tensor) ? on_vector_cores(tensor, chip) : tensor;
  });
  if (!allows_fallback) refuse_what_is_left(graph);
  return graph;
}

}  // namespace kpack
