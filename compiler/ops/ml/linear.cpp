// Linear models, and support vector machines, which are linear in the values of their kernel.
#include <algorithm>
#include <numeric>

#include "compiler/ir/procedure.h"
#include "compiler/ops/ml/scores.h"

namespace kpack {
namespace {

/// The attribute `name` as rows that are as long as a sample of `x`.
Tensor rows_of(const Call& op, const std::string& name, const Tensor& x, const Dim& count) {
  return parameter_of(op, name, x.dtype(), {count, std::ssize(op.reals(name)) / count});
}

Tensor linear_scores(const Call& op, const Dim& count) {
  const Tensor x = samples_of(op);
  const Tensor scores = matmul(x, swap_last_axes(rows_of(op, "coefficients", x, count)));
  return op.has("intercepts")
             ? zip(Op::add, scores, parameter_of(op, "intercepts", x.dtype(), {count}))
             : scores;
}

Results linear_classifier(const Call& op) {
  const Integers labels = op.integers("classlabels_ints");
  const Tensor given = linear_scores(
      op, op.has("intercepts") ? std::ssize(op.reals("intercepts")) : std::ssize(labels));
  const Tensor scores = given.dim(1) == 1 && labels.size() == 2 ? with_opposite(given) : given;
  return classify(op, labels, scores, scores);
}

/// [samples, vectors]: the kernel of each sample with each support vector.
Tensor kernel_values(const Call& op, const Tensor& x, const Dim& count) {
  const std::string kind = op.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  const std::vector<double> parameters = op.reals("kernel_params", std::vector<double>(3));
  if (parameters.size() != 3) throw Error("kernel_params must be gamma, coef0 and degree");
  const Tensor vectors =
      conform(rows_of(op, "support_vectors", x, count), {count, x.dim(1)}, "support_vectors");
  if (kind == "RBF") {
    return compute(x.dtype(), {x.dim(0), count}, [&](const Index& i) {
      return exp(-parameters[0] * sum_over({x.dim(1)}, [&](const Index& k) {
        const Expr difference = x(i[0], k) - vectors(i[1], k);
        return difference * difference;
      }));
    });
  }
  return map(matmul(x, swap_last_axes(vectors)), [&](const Expr& product) {
    const Expr scaled = product * parameters[0] + parameters[1];
    return kind == "LINEAR" ? product : kind == "POLY" ? pow(scaled, parameters[2]) : tanh(scaled);
  });
}

/// With no support vectors, the coefficients weigh the features themselves.
Tensor machine_scores(const Call& op, int64_t vectors, const Dim& count) {
  const Tensor x = vectors > 0 ? kernel_values(op, samples_of(op), vectors) : samples_of(op);
  return zip(Op::add, matmul(x, swap_last_axes(rows_of(op, "coefficients", x, count))),
             parameter_of(op, "rho", x.dtype(), {1}));
}

Tensor svm_regressor(const Call& op) {
  const Tensor scores = machine_scores(op, op.integer("n_supports", 0), 1);
  return regress(
      op, op.flag("one_class")
              ? map(scores, [](const Expr& x) { return select(x > 0, literal(x.dtype(), 1), -1); })
              : scores);
}

/// A classifier holds a contest between each two classes. They are numbered as a triangle is read:
/// (0, 1), (0, 2), ..., (1, 2), ...
struct Contests {
  Dim count() const { return classes * (classes - 1) / 2; }
  Dim between(const Dim& a, const Dim& b) const {
    const Dim first = min(a, b);
    return clamp(first * (2 * classes - first - 1) / 2 + max(a, b) - first - 1, 0, count() - 1);
  }

  /// [vectors, contests]. A vector of class c has one coefficient for each other class.
  Tensor weights(const Call& op, const Integers& vectors_per_class, DType dtype) const {
    Integers owners;
    for (int64_t c = 0; c < classes; ++c)
      owners.insert(owners.end(), static_cast<size_t>(at(vectors_per_class, c)), c);
    const std::vector<double> given = op.reals("coefficients");
    const Array dense(dtype, {std::ssize(owners), count().constant()});
    for (int64_t v = 0; v < std::ssize(owners); ++v) {
      for (int64_t row = 0; row < classes - 1; ++row) {
        const Dim contest = between(at(owners, v), row < at(owners, v) ? row : row + 1);
        dense.set((v * count() + contest).constant(),
                  scalar_of(dtype, at(given, row * std::ssize(owners) + v)));
      }
    }
    return constant(dense);
  }

  /// A positive score is a win for the earlier class.
  Tensor wins(const Tensor& scores) const {
    return compute(DType::int32, {scores.dim(0), classes}, [&](const Index& i) {
      return sum_over({classes}, [&](const Index& other) {
        const Expr first_wins = scores(i[0], between(i[1], other[0])) > 0;
        return cast(DType::int32, select(first_wins, i[1] < other[0], other[0] < i[1]));
      });
    });
  }

  /// [samples, a, b]: the chance that a beats b, by Platt's sigmoid.
  Tensor chances(const Call& op, const Tensor& scores) const {
    constexpr double least = 1e-7;
    const Tensor slopes = parameter_of(op, "prob_a", scores.dtype(), {count()});
    const Tensor offsets = parameter_of(op, "prob_b", scores.dtype(), {count()});
    return compute(scores.dtype(), {scores.dim(0), classes, classes}, [&](const Index& i) {
      const Dim contest = between(i[1], i[2]);
      const Expr first = clamp(
          sigmoid(-(scores(i[0], contest) * slopes(contest) + offsets(contest))), least, 1 - least);
      return select(i[1] < i[2], first, select(i[2] < i[1], 1 - first, 0));
    });
  }

  int64_t classes;
};

/// The probabilities p of the classes that best explain the chances of their contests, by the
/// second method of Wu, Lin and Weng: it lowers p'Qp one class at a time, and stops when libsvm
/// does.
Tensor couple(const Tensor& chances) {
  constexpr int max_sweeps = 100;
  constexpr double tolerance = 0.005;
  const Dim classes = chances.dim(1);
  const DType real = chances.dtype();
  const Tensor q = compute(real, chances.shape(), [&](const Index& i) {
    const Expr diagonal = sum_over(
        {classes}, [&](const Index& j) { return chances(i[0], j, i[1]) * chances(i[0], j, i[1]); });
    return select(equal(i[1], i[2]), diagonal, -chances(i) * chances(i[0], i[2], i[1]));
  });
  ProcedureBuilder b;
  const Tensor p = b.buffer(fill(real, part(chances.shape(), 0, 2), 1 / to_real(real, classes)));
  b.loop(0, p.dim(0), [&](const Dim& n) {
    const auto total = [&](const std::function<Expr(const Dim&)>& term) {
      const Expr sum = b.variable(literal(real, 0));
      b.loop(0, classes, [&](const Dim& j) { b.set(sum, sum + term(j)); });
      return sum;
    };
    // How far a class's slope is from the mean of all, which is 0 at the optimum.
    const auto excess = [&](const Dim& t) {
      const auto slope = [&](const Dim& row) {
        return total([&](const Dim& j) { return q(n, row, j) * p(n, j); });
      };
      const Expr own = slope(t);
      return own - total([&](const Dim& row) { return slope(row) * p(n, row); });
    };
    const Expr sweeps_left = b.variable(literal(DType::int32, max_sweeps));
    b.repeat(sweeps_left > 0, [&] {
      const Expr worst = b.variable(literal(real, 0));
      b.loop(0, classes, [&](const Dim& t) { b.set(worst, max(worst, abs(excess(t)))); });
      const Expr goes_on = worst >= tolerance / to_real(real, classes);
      b.branch(goes_on, [&] {
        b.loop(0, classes, [&](const Dim& t) {
          const Expr step = b.variable(-excess(t) / q(n, t, t));
          b.set(p(n, t), p(n, t) + step);
          b.loop(0, classes, [&](const Dim& j) { b.set(p(n, j), p(n, j) / (1 + step)); });
        });
      });
      b.set(sweeps_left, select(goes_on, sweeps_left - 1, 0));
    });
  });
  return b.finish()[0];
}

Results svm_classifier(const Call& op) {
  const Integers labels = op.integers("classlabels_ints");
  const Integers counts = op.integers("vectors_per_class", Integers{});
  if (counts.empty()) {
    const Tensor scores = machine_scores(op, 0, std::ssize(labels));
    return classify(op, labels, scores, scores);
  }
  const Contests contests{std::ssize(labels)};
  const Dim vectors = std::accumulate(counts.begin(), counts.end(), Dim());
  if (labels.size() < 2 || counts.size() != labels.size() || std::ranges::min(counts) < 0 ||
      vectors * (contests.classes - 1) != std::ssize(op.reals("coefficients")))
    throw Error("the numbers of classes, vectors and coefficients do not agree");
  const Tensor values = kernel_values(op, samples_of(op), vectors);
  const Tensor scores = zip(Op::add, matmul(values, contests.weights(op, counts, values.dtype())),
                            parameter_of(op, "rho", values.dtype(), {contests.count()}));
  return classify(op, labels, contests.wins(scores),
                  !numbers_of(op, "prob_a").empty() ? couple(contests.chances(op, scores))
                  : labels.size() == 2              ? with_opposite(scores)
                                                    : scores);
}

}  // namespace

void add_ml_linear_ops(OpTable& table) {
  const std::string shared = "X:float32|float64|index; coefficients post_transform";
  table.custom("ai.onnx.ml.LinearClassifier", shared + " classlabels_ints intercepts multi_class",
               linear_classifier);
  table.custom("ai.onnx.ml.LinearRegressor", shared + " intercepts targets", [](const Call& op) {
    return regress(op, linear_scores(op, op.integer("targets", 1)));
  });
  const std::string machine = shared + " kernel_params kernel_type rho support_vectors";
  table.custom("ai.onnx.ml.SVMClassifier",
               machine + " classlabels_ints prob_a prob_b vectors_per_class", svm_classifier);
  table.custom("ai.onnx.ml.SVMRegressor", machine + " n_supports one_class", svm_regressor);
}

}  // namespace kpack
