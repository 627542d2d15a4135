#include "compiler/passes/graph/fold_constants.h"

#include <algorithm>

#include "compiler/ir/evaluate.h"
#include "compiler/ir/rewrite.h"
#include "packer/support/error.h"

namespace kpack {
namespace {

/// Past this, a result that is much larger than its operands is left for the run to compute.
constexpr int64_t max_expansion_bytes = int64_t{16} << 20;

bool is_worth_folding(const Tensor& tensor) {
  const int64_t size = tensor.size().constant();
  int64_t operands_size = 0;
  for (const Tensor& operand : tensor->operands) operands_size += operand.size().constant();
  const auto* compute = tensor.as<Compute>();
  // Padding or interleaving may double a size.
  if (compute == nullptr || size <= 1 || size <= 2 * operands_size) return true;
  const bool repeats = compute->body.is(Op::literal) ||
                       (compute->body.is(Op::load) && !position_of(compute->body).reads_data());
  return !repeats && size * size_of(tensor.dtype()) <= max_expansion_bytes;
}

}  // namespace

Graph fold_constants(Graph graph) {
  return rewrite_graph(std::move(graph), [](const Tensor&, const Tensor& tensor) {
    const bool has_value = tensor.as<Compute>() != nullptr || tensor.as<Result>() != nullptr;
    if (!tensor->is_constant || !has_value || !is_worth_folding(tensor)) return tensor;
    const Array values = evaluate(tensor);
    return make_tensor(tensor.dtype(), tensor.shape(), values, {}, tensor->origin);
  });
}

}  // namespace kpack
