#include "compiler/passes/graph/spread_operands.h"

#include "compiler/ir/rewrite.h"
#include "compiler/passes/analysis/accesses.h"

namespace kpack {
namespace {

/// The copy is a kernel of its own, and so must be far smaller than the one that reads it.
constexpr double least_reuse = 16;

Expr spread(const Tensor& tensor) {
  const Nest nest = nest_of(tensor);
  Rewriter rewrite;
  for (const Access& access : Workload(nest).accesses) {
    if (stride_of(access.position, nest.axes.back())) continue;
    if (access.position.reads_data() || reuse_of(access, nest) < least_reuse) return nest.value;
    // The kernel may have read it under a condition.
    const Expr value = when(inside(access.position, access.tensor().size()), access.load, 0);
    rewrite.replace(access.load, stored_over({nest.axes}, value, tensor->origin.noting("spread")));
  }
  return rewrite(nest.value);
}

}  // namespace

Graph spread_operands(Graph graph) {
  return rewrite_bodies(std::move(graph), [](const Tensor& tensor, const Compute& compute) {
    const bool is_map = !compute.body->has_reduce && tensor.rank() > 1;
    return is_map && tensor->reads_input ? spread(tensor) : compute.body;
  });
}

}  // namespace kpack
