#include "compiler/ops/library.h"

namespace kpack {
namespace {

Tensor swapped_if(bool swaps, const Tensor& x) { return swaps ? swap_last_axes(x) : x; }

/// alpha * product + beta * addend. As in BLAS, a beta of 0 leaves the addend unread.
Tensor scale_and_add(const Tensor& product, const Expr& alpha, const Tensor& addend,
                     const Expr& beta, DType dtype) {
  const auto times = [](const Expr& x, const Expr& factor) {
    const bool is_fraction =
        is_integer(x.dtype()) && factor.is(Op::literal) && !factor.same_as(floor(factor));
    return is_fraction ? cast(x.dtype(), cast(DType::float64, x) * factor)
                       : x * cast(x.dtype(), factor);
  };
  const Tensor c = addend && !beta.is_value(0) ? broadcast_to(addend, product.shape()) : Tensor();
  return compute(dtype, product.shape(), [&](const Index& i) {
    return c ? times(product(i), alpha) + times(cast(product.dtype(), c(i)), beta)
             : times(product(i), alpha);
  });
}

/// Ascend's products take their result type from its description, and sum bytes in int32.
Tensor ascend_product(const Call& op, const std::string& flag_a, const std::string& flag_b) {
  if (op.has(3) && !op.has(4)) throw Error("offset_w is not supported");
  const auto operand = [&](size_t i, const std::string& flag) {
    const Tensor x = swapped_if(op.flag(flag), op.ranked(i, 2, max_rank));
    return size_of(x.dtype()) == 1 ? convert(DType::int32, x) : x;
  };
  const Tensor a =
      map(operand(0, flag_a), [&](const Expr& x) { return x - op.integer("offset_x", 0); });
  const Tensor product = matmul(a, operand(1, flag_b));
  DType dtype = is_float(product.dtype()) ? op[0].dtype() : product.dtype();
  if (const TensorSpec* spec = op.output_spec(0); spec != nullptr && spec->dtype == product.dtype())
    dtype = spec->dtype;
  return scale_and_add(product, op.has(4) ? op.scalar(3) : 1, op.optional(2),
                       op.has(4) ? op.scalar(4) : 1, dtype);
}

/// out[m, s] = input[m] @ weights[group] + bias[group], where group = group_indices[m, s]
Tensor grouped_product(const Call& op) {
  const Tensor& x = op.ranked(0, 2);
  const Tensor weights = swapped_if(op.flag("transB"), op.ranked(1, 3));
  const Dim depth =
      require_equal(x.dim(1), weights.dim(1), "the inner dims of a product must be equal");
  const Tensor groups = conform(op[2], {x.dim(0), op.ranked(2, 2).dim(1)}, "group_indices");
  const Tensor bias =
      op.has(3) ? conform(op[3], {weights.dim(0), weights.dim(2)}, "the bias") : Tensor();
  return compute(x.dtype(), join(groups.shape(), weights.dim(2)), [&](const Index& i) {
    const CheckedIndex group(groups(i[0], i[1]), weights.dim(0), false);
    const Expr sum = sum_over(
        {depth}, [&](const Index& k) { return x(i[0], k) * weights(group.position, k, i[2]); });
    return when(group.valid, bias ? sum + bias(group.position, i[2]) : sum, 0);
  });
}

}  // namespace

Tensor swap_last_axes(const Tensor& x) {
  Integers order = axes_from(0, x.rank());
  std::swap(at(order, x.rank() - 2), order.back());
  return transpose(x, order);
}

Tensor matmul(const Tensor& a, const Tensor& b, std::optional<DType> sum_type) {
  if (a.rank() == 1) {
    const Tensor row = matmul(reshape(a, {1, a.dim(0)}), b, sum_type);
    return drop_axes(row, {row.rank() - (b.rank() == 1 ? 1 : 2)});
  }
  if (b.rank() == 1)
    return drop_axes(matmul(a, reshape(b, {b.dim(0), 1}), sum_type), {a.rank() - 1});
  const Dim depth =
      require_equal(a.dim(-1), b.dim(-2), "the inner dims of a product must be equal");
  const Shape batch =
      broadcast_shapes(part(a.shape(), 0, a.rank() - 2), part(b.shape(), 0, b.rank() - 2));
  const Tensor left = sum_type ? a : widen(a);
  const Tensor right = sum_type ? b : widen(b);
  const DType dtype = sum_type.value_or(left.dtype());
  const auto element = [&](const Tensor& x, const Index& i) {
    return cast(dtype, broadcast_element(x, join(batch, x.dim(-2), x.dim(-1)), i));
  };
  const int64_t m = std::ssize(batch);
  return compute(dtype, join(batch, a.dim(-2), b.dim(-1)), [&](const Index& i) {
    return sum_over({depth}, [&](const Index& k) {
      return element(left, join(part(i, 0, m + 1), k)) * element(right, splice(i, m, k));
    });
  });
}

void add_matmul_ops(OpTable& table) {
  table.onnx("MatMul", "A:T B:T T=number", [](const Call& op) {
    return convert(op[0].dtype(), matmul(op.ranked(0, 1, max_rank), op.ranked(1, 1, max_rank)));
  });
  table.onnx("Gemm", "A:T B:T C:T? T=number; alpha beta transA transB", [](const Call& op) {
    const Tensor& a = op.ranked(0, 1, max_rank);
    const Tensor product = matmul(swapped_if(op.flag("transA") && a.rank() > 1, a),
                                  swapped_if(op.flag("transB"), op.ranked(1, 2)));
    return scale_and_add(product, op.real("alpha", 1), op.optional(2), op.real("beta", 1),
                         op[0].dtype());
  });

  table.onnx("GroupedMatMul", "input:T weights:T group_indices:index bias:T? T=float; transB",
             grouped_product);

  const auto plain = [](const Call& op) {
    return ascend_product(op, "transpose_x1", "transpose_x2");
  };
  const auto batched = [](const Call& op) { return ascend_product(op, "adj_x1", "adj_x2"); };
  table.ascend("MatMul", "x1:T x2:T bias:number? T=number", plain);
  table.ascend("MatMulV2", "x1:T x2:T bias:number? offset_w:int8? T=number", plain);
  table.ascend("BatchMatMul", "x1:T x2:T T=number", batched);
  table.ascend("BatchMatMulV2", "x1:T x2:T bias:number? offset_w:int8? T=number", batched);
  table.ascend("GEMM", "a:T b:T c:number alpha:number beta:number T=number",
               [](const Call& op) { return ascend_product(op, "transpose_a", "transpose_b"); });
}

}  // namespace kpack
