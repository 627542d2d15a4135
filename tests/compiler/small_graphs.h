// Small graphs, written directly as tensor expressions, for tests of one pass.
#pragma once

#include <algorithm>

#include "compiler/ir/evaluate.h"
#include "compiler/ir/rewrite.h"
#include "compiler/targets/target.h"

namespace kpack::test {

inline constexpr DType f32 = DType::float32;

inline Target target_named(const std::string& name) { return find_target(name).value(); }

inline Graph graph_of(std::vector<Tensor> inputs, std::vector<Tensor> outputs) {
  return {std::move(inputs), std::move(outputs), {}, {}, {}};
}

/// Small whole numbers in no order, so that float results are exact.
inline Array counting(DType dtype, const Shape& shape) {
  std::vector<int64_t> dims;
  for (const Dim& dim : shape) dims.push_back(dim.constant());
  const Array values(dtype, dims);
  for (int64_t i = 0; i < values.size(); ++i) values.set(i, scalar_of(dtype, i * 5 % 7 - 3));
  return values;
}

inline Tensor weights(const Shape& shape, DType dtype = f32) {
  return constant(counting(dtype, shape));
}

inline Tensor each(const Tensor& x, const std::function<Expr(const Expr&)>& function) {
  return compute(x.dtype(), x.shape(), [&](const Index& i) { return function(x(i)); });
}

inline Tensor relu(const Tensor& x) {
  return each(x, [](const Expr& value) { return max(value, 0); });
}

inline Tensor product(const Tensor& a, const Tensor& b) {
  return compute(a.dtype(), {a.dim(0), b.dim(1)}, [&](const Index& i) {
    return sum_over({a.dim(1)}, [&](const Index& k) { return a(i[0], k) * b(k, i[1]); });
  });
}

/// Of [channels, height, width] by [filters, channels, 3, 3], padded by one.
inline Tensor convolution(const Tensor& x, const Tensor& w) {
  return compute(x.dtype(), {w.dim(0), x.dim(1), x.dim(2)}, [&](const Index& i) {
    return sum_over(part(w.shape(), 1), [&](const Index& k) {
      const Index at = {k[0], i[1] + k[1] - 1, i[2] + k[2] - 1};
      return when(inside(at, x.shape()), x(at) * w(i[0], k), 0);
    });
  });
}

inline Tensor along_rows(Op combiner, const Tensor& x) {
  return compute(x.dtype(), {x.dim(0)}, [&](const Index& i) {
    return reduce_over(combiner, {x.dim(1)}, [&](const Index& k) { return x(i, k); });
  });
}

/// Applies `op` to each element and to the value for its row.
inline Tensor with_rows(Op op, const Tensor& x, const Tensor& rows) {
  return compute(x.dtype(), x.shape(),
                 [&](const Index& i) { return binary(op, x(i), rows(i[0])); });
}

inline Tensor shifted_exponentials(const Tensor& x) {
  return each(with_rows(Op::subtract, x, along_rows(Op::maximum, x)), exp);
}

inline Tensor softmax(const Tensor& x) {
  const Tensor e = shifted_exponentials(x);
  return with_rows(Op::divide, e, along_rows(Op::add, e));
}

inline std::vector<Tensor> computes_of(const Graph& graph) {
  std::vector<Tensor> tensors = tensors_of(graph);
  std::erase_if(tensors, [](const Tensor& tensor) { return tensor.as<Compute>() == nullptr; });
  return tensors;
}

/// How many of the graph's Computes have this operation.
inline int64_t count_of(Op op, const Graph& graph) {
  return std::ranges::count_if(computes_of(graph), [&](const Tensor& tensor) {
    return !find_all(tensor.as<Compute>()->body, op).empty();
  });
}

/// The first output, by the evaluator, with `counting` for each input.
inline std::vector<double> result_of(const Graph& graph) {
  Evaluator evaluator;
  for (const Tensor& input : graph.inputs)
    evaluator.bind(input, counting(input.dtype(), input.shape()));
  const Array result = evaluator.evaluate(graph.outputs[0]);
  std::vector<double> values;
  for (int64_t i = 0; i < result.size(); ++i) values.push_back(result.real(i));
  return values;
}

}  // namespace kpack::test
