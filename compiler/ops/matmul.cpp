// Matrix products, Einsum and the determinant.
#include <algorithm>

#include "compiler/ir/procedure.h"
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

/// An Einsum operand, with one label for each axis. An ellipsis has labels from 1 up, by its axes.
struct Labelled {
  Tensor tensor;
  std::string labels;
};

std::string expand_ellipsis(std::string term, int64_t count) {
  const size_t dots = term.find("...");
  if (dots != std::string::npos) {
    std::string labels;
    for (int64_t i = count; i > 0; --i) labels += static_cast<char>(i);
    term.replace(dots, 3, labels);
  }
  return term;
}

/// Multiplies operands, and sums over the labels that `kept` lacks.
Labelled contract(const std::vector<Labelled>& operands, const std::string& kept,
                  const std::map<char, Dim>& extents) {
  std::string summed;
  for (const Labelled& operand : operands) {
    std::ranges::copy_if(operand.labels, std::back_inserter(summed),
                         [&](char c) { return (kept + summed).find(c) == std::string::npos; });
  }
  const auto dims = [&](const std::string& labels) {
    Shape shape;
    for (const char label : labels) shape.push_back(extents.at(label));
    return shape;
  };
  const DType dtype = widened(operands[0].tensor.dtype());
  const Tensor result = compute(dtype, dims(kept), [&](const Index& i) {
    return sum_over(dims(summed), [&](const Index& k) {
      Expr product = literal(dtype, 1);
      for (const auto& [tensor, labels] : operands) {
        Index index;
        for (const char label : labels) index.push_back(join(i, k)[(kept + summed).find(label)]);
        product = product * broadcast_element(tensor, dims(labels), index);
      }
      return product;
    });
  });
  return {result, kept};
}

Tensor einsum(const Call& op) {
  std::string equation = op.text("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::string terms = equation.substr(0, arrow) + ',';
  std::vector<Labelled> operands;
  std::map<char, Dim> extents;
  std::string all;
  for (const Tensor& input : op.inputs()) {
    const std::string term = terms.substr(0, terms.find(','));
    const std::string labels = expand_ellipsis(term, input.rank() - std::ssize(term) + 3);
    if (terms.empty() || std::ssize(labels) != input.rank())
      throw Error("the equation \"{}\" does not fit the inputs", equation);
    terms.erase(0, term.size() + 1);
    for (size_t axis = 0; axis < labels.size(); ++axis) {
      Dim& extent = extents.try_emplace(labels[axis], 1).first->second;
      extent = broadcast_shapes({extent}, {input.shape()[axis]})[0];
    }
    operands.push_back({widen(input), labels});
    all += labels;
  }

  const auto ellipsis =
      std::ranges::count_if(extents, [](const auto& entry) { return entry.first <= max_rank; });
  std::string output =
      expand_ellipsis(arrow != std::string::npos ? equation.substr(arrow + 2) : "...", ellipsis);
  for (const auto& [label, extent] : extents) {
    if (arrow == std::string::npos && label > max_rank && std::ranges::count(all, label) == 1)
      output += label;
  }
  if (!terms.empty() || !std::ranges::all_of(output, [&](char c) {
        return extents.contains(c) && std::ranges::count(output, c) == 1;
      })) {
    throw Error("the equation \"{}\" does not fit the inputs", equation);
  }
  // Two operands at a time, keeping only the labels that something later needs.
  while (operands.size() > 2) {
    std::string needed = output;
    for (size_t i = 2; i < operands.size(); ++i) needed += operands[i].labels;
    std::string kept;
    for (const char label : operands[0].labels + operands[1].labels) {
      if (needed.find(label) != std::string::npos && kept.find(label) == std::string::npos)
        kept += label;
    }
    operands[1] = contract({operands[0], operands[1]}, kept, extents);
    operands.erase(operands.begin());
  }
  return convert(op[0].dtype(), contract(operands, output, extents).tensor);
}

/// Gaussian elimination with partial pivoting.
Tensor determinant(const Call& op) {
  const Tensor& x = op.ranked(0, 2, max_rank);
  const Dim n = require_equal(x.dim(-2), x.dim(-1), "the last two dims must be equal");
  const Shape batch = part(x.shape(), 0, x.rank() - 2);
  ProcedureBuilder p;
  const Tensor a = p.buffer(widen(x));
  const Tensor result = p.buffer(x.dtype(), batch);
  p.loop(batch, [&](const Index& b) {
    const Expr product = p.variable(literal(a.dtype(), 1));
    p.loop(0, n, [&](const Dim& k) {
      const Expr pivot = p.variable(Expr(k));
      p.loop(k + 1, n, [&](const Dim& row) {
        p.set(pivot, select(abs(a(b, row, k)) > abs(a(b, to_dim(pivot), k)), Expr(row), pivot));
      });
      p.loop(k, n, [&](const Dim& column) {
        const Expr held = p.variable(a(b, k, column));
        p.set(a(b, k, column), a(b, to_dim(pivot), column));
        p.set(a(b, to_dim(pivot), column), held);
      });
      p.set(product, product * select(equal(pivot, Expr(k)), a(b, k, k), -a(b, k, k)));
      p.loop(k + 1, n, [&](const Dim& row) {
        const Expr factor = p.variable(select(equal(a(b, k, k), 0), 0, a(b, row, k) / a(b, k, k)));
        p.loop(k, n, [&](const Dim& column) {
          p.set(a(b, row, column), a(b, row, column) - factor * a(b, k, column));
        });
      });
    });
    p.set(result(b), product);
  });
  return p.finish()[1];
}

}  // namespace

Tensor swap_last_axes(const Tensor& x) {
  Integers order = axes_from(0, x.rank());
  std::swap(at(order, x.rank() - 2), order.back());
  return transpose(x, order);
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  if (a.rank() == 1) {
    const Tensor row = matmul(reshape(a, {1, a.dim(0)}), b);
    return drop_axes(row, {row.rank() - (b.rank() == 1 ? 1 : 2)});
  }
  if (b.rank() == 1) return drop_axes(matmul(a, reshape(b, {b.dim(0), 1})), {a.rank() - 1});
  const Dim depth =
      require_equal(a.dim(-1), b.dim(-2), "the inner dims of a product must be equal");
  const Shape batch =
      broadcast_shapes(part(a.shape(), 0, a.rank() - 2), part(b.shape(), 0, b.rank() - 2));
  const Tensor left = widen(a);
  const Tensor right = widen(b);
  const int64_t m = std::ssize(batch);
  return compute(left.dtype(), join(batch, a.dim(-2), b.dim(-1)), [&](const Index& i) {
    return sum_over({depth}, [&](const Index& k) {
      return broadcast_element(left, join(batch, a.dim(-2), a.dim(-1)),
                               join(part(i, 0, m + 1), k)) *
             broadcast_element(right, join(batch, b.dim(-2), b.dim(-1)), splice(i, m, k));
    });
  });
}

void add_matmul_ops(OpTable& table) {
  table.onnx("MatMul", "A:T B:T T=number", [](const Call& op) {
    return convert(op[0].dtype(), matmul(op.ranked(0, 1, max_rank), op.ranked(1, 1, max_rank)));
  });
  table.onnx("Gemm", "A:T B:T C:T? T=number", [](const Call& op) {
    const Tensor product = matmul(swapped_if(op.flag("transA"), op.ranked(0, 2)),
                                  swapped_if(op.flag("transB"), op.ranked(1, 2)));
    return scale_and_add(product, op.real("alpha", 1), op.optional(2), op.real("beta", 1),
                         op[0].dtype());
  });
  table.onnx("Einsum", "Inputs:T* T=number", einsum);
  table.onnx("Det", "X:float", determinant);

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
