#include "compiler/passes/graph/spread_operands.h"

#include "compiler/ir/rewrite.h"
#include "compiler/passes/analysis/accesses.h"

namespace kpack {
namespace {

constexpr double least_reuse = 16;

Tensor spread(const Tensor& tensor) {
  const Nest nest = nest_of(tensor);
  Rewriter rewrite;
  for (const Access& access : Workload(nest).accesses) {
    if (stride_of(access.position, nest.axes.back())) continue;
    if (access.position.reads_data() || reuse_of(access, nest) < least_reuse) return tensor;
    // The kernel may have read it under a condition.
    const Expr value = when(inside(access.position, tensor_of(access.load).size()), access.load, 0);
    rewrite.replace(access.load, stored_over({nest.axes}, value, tensor->origin + " spread"));
  }
  return with_body(tensor, rewrite(nest.value));
}

}  // namespace

Graph spread_operands(Graph graph) {
  return rewrite_graph(std::move(graph), [](const Tensor&, const Tensor& tensor) {
    const auto* compute = tensor.as<Compute>();
    const bool is_map = compute != nullptr && !compute->body->has_reduce && tensor.rank() > 1;
    return is_map && tensor->reads_input ? spread(tensor) : tensor;
  });
}

}  // namespace kpack
