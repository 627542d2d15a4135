#include "compiler/passes/schedule/pack_operands.h"

#include <algorithm>

#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

bool is_worth_packing(const Access& access, const Nest& nest, const Schedule& plan,
                      const Target& target) {
  if (!access.position.mentions(plan.lane) || !can_pack(access, nest)) return false;
  if (access.load->tensor->is_constant) return true;
  if (target.is_microcontroller) return false;
  const double reuse = reuse_of(access, nest);
  if (stride_of(access.position, plan.lane) != Dim(1)) return reuse >= 2;
  // Short rows lie close together as they are. Long ones fall into few cache sets.
  const double step = static_cast<double>(
      std::abs(estimate(stride_of(access.position, access.loops.back()).value_or(0))));
  return reuse >= 48 && step > static_cast<double>(plan.panel) &&
         step * access.trips() * size_of(access.load.dtype()) >
             static_cast<double>(target.l1_bytes);
}

/// packed[other axes..., panel, reduction loops..., position in the panel, member of a dot]
Expr pack(const Access& access, const Nest& nest, const Schedule& plan) {
  const auto used = [&](std::vector<Var> vars) {
    std::erase_if(
        vars, [&](const Var& var) { return var == plan.lane || !access.position.mentions(var); });
    return vars;
  };
  const auto extents = [](const std::vector<Var>& vars) {
    Shape shape;
    for (const Var& var : vars) shape.push_back(var.extent());
    return shape;
  };
  std::vector<Var> outer = used(nest.outer);
  std::ranges::copy(used(nest.axes), std::back_inserter(outer));
  const std::vector<Var> loops = used(access.loops);
  const Tensor source = tensor_of(access.load);
  const Shape shape = join(extents(outer), ceil_divide(plan.lane.extent(), plan.panel),
                           extents(loops), plan.panel, access.depth);

  std::vector<Var> axes;
  for (const Dim& extent : shape) axes.push_back(Var::index(extent));
  const Index i(axes.begin(), axes.end());
  const Dim column = i[outer.size()] * plan.panel + i[i.size() - 2];
  const Dim position = Rewriter()
                           .replace(outer, i)
                           .replace(loops, part(i, std::ssize(outer) + 1))
                           .replace(plan.lane, column)(access.position) +
                       i.back();
  // The nest may have read it under a condition, so not every position need be in range.
  Expr in_range = column < plan.lane.extent();
  if (!inside(access.position, source.size()).is_value(1))
    in_range = in_range && inside(position, source.size());
  const Tensor packed = make_tensor(source.dtype(), shape,
                                    Compute{axes, when(in_range, source.stored({position}), 0)}, {},
                                    source->origin + " packed");
  return packed.stored(
      {flatten(join(outer, plan.lane / plan.panel, loops, plan.lane % plan.panel, 0), shape)});
}

}  // namespace

Expr pack_operands(const Nest& nest, const Workload& work, const Schedule& plan,
                   const Target& target) {
  if (!plan.lane) return nest.value;
  Rewriter rewrite;
  for (const Access& access : work.accesses) {
    if (is_worth_packing(access, nest, plan, target))
      rewrite.replace(access.load, pack(access, nest, plan));
  }
  return merge_reduction_loops(rewrite(nest.value));
}

}  // namespace kpack
