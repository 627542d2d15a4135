// A sum of products is a matrix product if its result's last axes appear only in one factor, and
// some earlier axes only in the other. In a convolution,
//
//   y[n, m, h, w] = sum(c, r, s: x[n, c, h + r, w + s] * weights[m, c, r, s])
//
// the column is (h, w), the row is m, the depth is (c, r, s), and n counts a batch. Each group
// becomes one variable. The weights are then a matrix as they lie. The windows of x are not, so a
// vector kernel copies them out. The cube writes the result in its own order.
#include "compiler/passes/ai_core/use_cube.h"

#include <algorithm>

#include "compiler/codegen/ai_core/cube_kernel.h"
#include "compiler/codegen/ai_core/tile_writer.h"
#include "compiler/ir/rewrite.h"
#include "compiler/passes/ai_core/launches.h"
#include "compiler/passes/analysis/nest.h"
#include "compiler/passes/analysis/sum_of_products.h"

namespace kpack {
namespace {

using Vars = std::vector<Var>;

struct Factors {
  Vars axes;  ///< Of the result: the batch, with the rows among them, and then the columns.
  Vars batch;
  Vars rows;
  Vars columns;
  Vars depth;
  Expr left;
  Expr right;
};

/// Float16 values go to the cube as they are, if both factors have them.
Expr narrowest(const Expr& factor) {
  return factor.is(Op::cast) && is_half(factor[0].dtype()) ? factor[0] : factor;
}

std::optional<Factors> find_factors(const Expr& x, const Compute& compute) {
  const std::optional<SumOfProducts> sum = SumOfProducts::match(x);
  if (!sum || !is_float(x.dtype()) || !is_outside_reductions(x, compute)) return std::nullopt;
  Factors f{mentioned(compute.axes, x), {}, {}, {}, sum->loops, sum->inputs, sum->weights};
  if (narrowest(f.left).dtype() == narrowest(f.right).dtype()) {
    f.left = narrowest(f.left);
    f.right = narrowest(f.right);
  }
  // The padding's zeros go into the first factor, so the second must be readable everywhere.
  if (!sum->covered.is_value(1) && !std::ranges::all_of(find_all(f.right, Op::load), is_in_range))
    return std::nullopt;
  f.left = when(sum->covered, f.left, 0);
  if (f.axes.empty()) return std::nullopt;
  if (f.left.mentions(f.axes.back())) std::swap(f.left, f.right);

  const auto is_column = [&](const Var& axis) { return !f.left.mentions(axis); };
  const auto is_row = [&](const Var& axis) { return !f.right.mentions(axis); };
  const auto columns = std::find_if_not(f.axes.rbegin(), f.axes.rend(), is_column);
  const auto last_row = std::find_if(columns, f.axes.rend(), is_row);
  const auto rows = std::find_if_not(last_row, f.axes.rend(), is_row);
  f.columns = {columns.base(), f.axes.end()};
  f.rows = {rows.base(), last_row.base()};
  f.batch = {f.axes.begin(), rows.base()};
  f.batch.insert(f.batch.end(), last_row.base(), columns.base());
  return f.rows.empty() || f.columns.empty() ? std::nullopt : std::optional(f);
}

/// The sums in a body that are computed at every point.
void find_products(const Expr& x, const Compute& compute, std::vector<Expr>& found,
                   FingerprintSet& seen) {
  if (!x->has_reduce || x.is(Op::when) || !seen.insert(x->fingerprint).second) return;
  if (!x.is(Op::reduce)) {
    for (const Expr& operand : x->operands) find_products(operand, compute, found, seen);
  } else if (find_factors(x, compute)) {
    found.push_back(x);
  }
}

std::vector<Expr> products_in(const Compute& compute) {
  std::vector<Expr> found;
  FingerprintSet seen;
  find_products(compute.body, compute, found, seen);
  return found;
}

/// A group of variables, and the one that counts through them all.
struct Group {
  explicit Group(const Vars& parts) : parts(parts), var(Var::index(volume(extents_of(parts)))) {}
  Vars parts;
  Var var;
};

template <typename Node>
Node merged(const Node& node, const Group& first, const Group& second) {
  return Rewriter()
      .replace(first.parts, unflatten(first.var, extents_of(first.parts)))
      .replace(second.parts, unflatten(second.var, extents_of(second.parts)))(node);
}

/// A load that gives the factor as a matrix: its own, or else that of a copy.
Expr as_matrix(const Expr& factor, const Vars& batch, const Group& outer, const Group& inner,
               const Origin& origin) {
  if (factor.is(Op::load) && is_in_range(factor)) {
    const Dim position = merged(position_of(factor), outer, inner);
    if (transfer_strides(position, {outer.var, inner.var}))
      return tensor_of(factor).stored({position});
  }
  Vars axes = mentioned(batch, factor);
  axes.insert(axes.end(), outer.parts.begin(), outer.parts.end());
  axes.insert(axes.end(), inner.parts.begin(), inner.parts.end());
  const Tensor copy = compute_over(axes, factor, origin.noting("(an operand)"));
  return copy.stored({merged(flatten(join(axes), copy.shape()), outer, inner)});
}

Tensor cube_result(const Factors& f, const Tensor& like, const Accelerator& chip) {
  const Group rows(f.rows);
  const Group columns(f.columns);
  const Group depth(f.depth);
  const CubeProduct product{f.batch,
                            rows.var,
                            columns.var,
                            depth.var,
                            as_matrix(f.left, f.batch, rows, depth, like->origin),
                            as_matrix(f.right, f.batch, depth, columns, like->origin),
                            merged(flatten(join(f.axes), extents_of(f.axes)), rows, columns)};
  return launch_result(write_cube_kernel(product, like.dtype(), chip), like);
}

Tensor with_cube(const Tensor& tensor, const Accelerator& chip) {
  const Tensor split = with_divided_axes_split(tensor);
  const Compute& compute = *split.as<Compute>();
  Rewriter from_memory;
  for (const Expr& sum : products_in(compute)) {
    const Factors f = find_factors(sum, compute).value();
    if (cast(tensor.dtype(), sum).same_as(compute.body) && is_float(tensor.dtype()) &&
        volume(extents_of(f.axes)) == tensor.size())
      return cube_result(f, tensor, chip);
    const Tensor like =
        make_tensor(sum.dtype(), extents_of(f.axes), Placeholder{}, {}, tensor->origin);
    from_memory.replace(sum, cube_result(f, like, chip).stored(join(f.axes)));
  }
  const Compute& original = *tensor.as<Compute>();
  const Index index = unflatten(flatten(join(original.axes), tensor.shape()), split.shape());
  return with_body(tensor, element_of({compute.axes, from_memory(compute.body)}, index));
}

/// The product that a tensor only rounds to float16, if nothing else reads that.
Tensor rounded_product(const Tensor& tensor, const Uses& uses) {
  const auto* compute = tensor.as<Compute>();
  if (compute == nullptr || tensor.dtype() != DType::float16 || !compute->body.is(Op::cast))
    return {};
  const Expr& load = compute->body[0];
  const bool is_whole = load.is(Op::load) && tensor_of(load).shape() == tensor.shape() &&
                        position_of(load) == flatten(join(compute->axes), tensor.shape());
  return is_whole && uses.at(tensor_of(load)) == 1 && has_cube_product(tensor_of(load))
             ? tensor_of(load)
             : Tensor();
}

}  // namespace

bool has_cube_product(const Tensor& tensor) {
  const auto* compute = tensor.as<Compute>();
  return compute != nullptr && compute->body->has_reduce && suits_ai_core(tensor) &&
         !products_in(*with_divided_axes_split(tensor).as<Compute>()).empty();
}

Graph use_cube(Graph graph, const Accelerator& chip) {
  // The cube can round as it stores.
  const Uses uses = count_uses(graph);
  graph = rewrite_graph(std::move(graph), [&](const Tensor& old, const Tensor& now) {
    if (!rounded_product(old, uses)) return now;
    const Tensor& product = now->operands[0];
    const Compute& compute = *product.as<Compute>();
    return compute_over(compute.axes, cast(now.dtype(), compute.body), product->origin);
  });
  return rewrite_graph(std::move(graph), [&](const Tensor&, const Tensor& now) {
    return has_cube_product(now) ? with_cube(now, chip) : now;
  });
}

}  // namespace kpack
