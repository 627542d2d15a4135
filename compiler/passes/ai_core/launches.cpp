#include "compiler/passes/ai_core/launches.h"

#include <fmt/format.h>

#include "compiler/codegen/ai_core/vector_math.h"
#include "compiler/ir/print.h"
#include "compiler/ir/rewrite.h"

namespace kpack {

std::optional<std::string> why_not_on_ai_core(const Tensor& tensor) {
  if (tensor.as<Procedure>() != nullptr) return "it is sequential, as a sort, scan or scatter is";
  if (!graphs_in(tensor).empty()) return "it is control flow";
  const auto* compute = tensor.as<Compute>();
  if (compute == nullptr || tensor.size() == 0) return std::nullopt;
  for (const Var& dim : tensor->dims.list()) {
    if (dim->kind != Atom::Kind::symbol) return "its shape depends on values";
    return fmt::format("the dim \"{0}\" is not fixed; fix it with --dim {0}=N", dim->name);
  }
  if (is_integer(tensor.dtype()))
    return fmt::format("its result is {}, not float16 or float32", name_of(tensor.dtype()));
  return find_obstacle(compute->body);
}

bool suits_ai_core(const Tensor& tensor) {
  return tensor.as<Compute>() != nullptr && tensor.size() != 0 && !why_not_on_ai_core(tensor);
}

Tensor launch_result(AiCoreKernel kernel, const Tensor& like) {
  auto op = std::make_shared<schema::OpT>();
  op->type = kernel.code.tbe.function;
  const Tensor output = make_tensor(like.dtype(), like.shape(), Placeholder{}, {}, like->origin);
  const Foreign foreign{
      std::make_shared<const PrebuiltKernel>(std::move(kernel.code)), std::move(op), {output}};
  const Tensor launch = make_tensor(DType::none, {}, foreign, kernel.inputs, like->origin);
  return make_tensor(like.dtype(), like.shape(), Result{0}, {launch}, like->origin);
}

}  // namespace kpack
