#include "compiler/ops/ml/scores.h"

#include <cmath>
#include <numbers>

namespace kpack {
namespace {

/// The normal distribution's quantile, by Winitzki's approximation, as ONNX's reference has it.
Expr probit(const Expr& p) {
  constexpr double a = 0.147;
  const Expr x = 2 * p - 1;
  const Expr logarithm = log((1 - x) * (1 + x));
  const Expr middle = 2 / (std::numbers::pi * a) + 0.5 * logarithm;
  return copysign(std::numbers::sqrt2 * sqrt(sqrt(middle * middle - logarithm / a) - middle), x);
}

/// A softmax in which a score of about zero stays zero.
Tensor softmax_of_nonzero(const Tensor& scores) {
  const auto is_zero = [](const Expr& x) { return abs(x) <= 1e-7; };
  const Tensor weights =
      softmax(map(scores, [&](const Expr& x) { return select(is_zero(x), -HUGE_VAL, x); }), {1});
  return map(scores.dtype(), {scores, weights},
             [&](const Exprs& v) { return select(is_zero(v[0]), 0, v[1]); });
}

}  // namespace

Tensor samples_of(const Call& op) {
  const Tensor& x = op.ranked(0, 1, 2);
  return convert(x.dtype() == DType::float64 ? x.dtype() : DType::float32,
                 x.rank() == 1 ? reshape(x, {1, x.dim(0)}) : x);
}

std::vector<double> numbers_of(const Call& op, const std::string& name) {
  const std::string given = op.has(name + "_as_tensor") ? name + "_as_tensor" : name;
  if (!op.has(given) || !std::holds_alternative<Array>(op.attributes().at(given)))
    return op.reals(given, std::vector<double>{});
  const Array& array = op.array(given);
  std::vector<double> numbers(static_cast<size_t>(array.size()));
  for (int64_t i = 0; i < array.size(); ++i) at(numbers, i) = array.real(i);
  return numbers;
}

Tensor parameter_of(const Call& op, const std::string& name, DType dtype, const Shape& shape) {
  return within(name,
                [&] { return reshape(constant(Array::of(dtype, numbers_of(op, name))), shape); });
}

Tensor post_transform(const std::string& name, const Tensor& scores) {
  if (name == "SOFTMAX") return softmax(scores, {1});
  if (name == "SOFTMAX_ZERO") return softmax_of_nonzero(scores);
  return name == "NONE" ? scores : map(scores, name == "LOGISTIC" ? sigmoid : probit);
}

Tensor with_opposite(const Tensor& score) {
  return concat({map(score, [](const Expr& x) { return -x; }), score}, 1);
}

Results classify(const Call& op, const Integers& labels, const Tensor& merits,
                 const Tensor& scores) {
  require_equal(std::ssize(labels), merits.dim(1),
                "the numbers of labels and of classes must be equal");
  const Tensor winners = drop_axes(arg_extreme(Op::maximum, merits, 1), {1});
  return {gather(constant(Array::of(DType::int64, labels)), winners, 0), regress(op, scores)};
}

Tensor regress(const Call& op, const Tensor& scores) {
  return convert(DType::float32,
                 post_transform(op.choice("post_transform", post_transforms), scores));
}

}  // namespace kpack
