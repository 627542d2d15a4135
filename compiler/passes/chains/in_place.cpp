#include "compiler/passes/chains/in_place.h"

#include <algorithm>

#include "compiler/ir/rewrite.h"

namespace kpack {

bool can_overwrite(const Tensor& result, const Tensor& operand) {
  const Compute& compute = *result.as<Compute>();
  const bool are_bytes = size_of(result.dtype()) == 1 && is_integer(result.dtype()) &&
                         size_of(operand.dtype()) == 1 && is_integer(operand.dtype());
  if (result.size() != operand.size() || (result.dtype() != operand.dtype() && !are_bytes))
    return false;
  const Dim own = flatten(join(compute.axes), result.shape());
  return std::ranges::all_of(find_all(compute.body, Op::load), [&](const Expr& load) {
    return tensor_of(load) != operand || position_of(load) == own;
  });
}

bool can_overwrite(const Chain& chain, const Tensor& operand) {
  const auto reads = [&](const Stage& stage) {
    return std::ranges::count(stage.tensor->operands, operand) > 0;
  };
  return std::ranges::find_if(chain.stages, reads) == chain.stages.end() - 1 &&
         can_overwrite(chain.stages.back().tensor, operand);
}

}  // namespace kpack
