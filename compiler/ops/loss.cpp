#include "compiler/ops/library.h"

namespace kpack {
namespace {

Tensor negative_log_likelihood(const Call& op, const Tensor& scores) {
  const Tensor labels = conform(op[1], splice(scores.shape(), 1, Shape{}), "the labels");
  const Tensor class_weights = op.has(2) ? conform(op[2], {scores.dim(1)}, "the weights")
                                         : fill(scores.dtype(), {scores.dim(1)}, 1);
  const auto per_label = [&](const std::function<Expr(const Index&, const Dim&)>& value) {
    return compute(widened(scores.dtype()), labels.shape(), [&](const Index& i) {
      const CheckedIndex label(labels(i), scores.dim(1), false);
      const Expr counted = when(label.valid, value(i, label.position), 0);
      return op.has("ignore_index")
                 ? when(equal(cast(DType::int64, labels(i)), Expr(Dim(op.integer("ignore_index")))),
                        0, counted)
                 : counted;
    });
  };
  const Tensor losses = per_label([&](const Index& i, const Dim& label) {
    return -scores(i[0], label, part(i, 1)) * class_weights(label);
  });
  const std::string reduction = op.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return convert(op[0].dtype(), losses);

  const auto total = [](const Tensor& x) {
    return reshape(reduce_axes(Op::add, x, axes_from(0, x.rank())), {});
  };
  const Tensor weights =
      per_label([&](const Index&, const Dim& label) { return class_weights(label); });
  return convert(op[0].dtype(), reduction == "sum"
                                    ? total(losses)
                                    : zip(Op::divide, total(losses), total(weights)));
}

}  // namespace

void add_loss_ops(OpTable& table) {
  table.onnx("NegativeLogLikelihoodLoss",
             "input:T target:index weight:T? T=float; ignore_index reduction",
             [](const Call& op) { return negative_log_likelihood(op, op.ranked(0, 2, max_rank)); });
  table.onnx("SoftmaxCrossEntropyLoss",
             "scores:T labels:index weights:T? T=float; ignore_index reduction",
             [](const Call& op) -> Results {
               const Tensor log_probabilities = log_softmax(widen(op.ranked(0, 2, max_rank)), {1});
               return {negative_log_likelihood(op, log_probabilities),
                       convert(op[0].dtype(), log_probabilities)};
             });
}

}  // namespace kpack
