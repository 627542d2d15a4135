#include "compiler/passes/graph/narrow_exact_weights.h"

#include "compiler/ir/rewrite.h"

namespace kpack {

Graph narrow_exact_weights(Graph graph, const Target& target) {
  return rewrite_graph(std::move(graph), [&](const Tensor&, const Tensor& tensor) {
    const auto* values = tensor.as<Array>();
    if (values == nullptr || tensor.dtype() != DType::float32 ||
        std::ssize(values->bytes()) <= target.l1_bytes)
      return tensor;
    std::optional<Array> halves = values->exactly_as(DType::bfloat16);
    if (!halves && target.converts_float16) halves = values->exactly_as(DType::float16);
    if (!halves) return tensor;
    const Tensor narrow = make_tensor(halves->dtype(), tensor.shape(), *halves, {}, tensor->origin);
    const std::vector<Var> axes = variables_over(tensor.shape());
    return compute_over(axes, cast(DType::float32, narrow(axes)), tensor->origin);
  });
}

}  // namespace kpack
