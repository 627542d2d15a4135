// TFLite_Detection_PostProcess, which ends an SSD detector: it moves and scales each anchor box as
// the network says, and picks the best boxes that do not overlap.
#include <cmath>

#include "compiler/ir/procedure.h"
#include "compiler/ops/tflite/tflite.h"

namespace kpack {
namespace {

constexpr DType real = DType::float32;

Tensor real_input(const Call& op, size_t input) {
  if (is_float(op[input].dtype())) return op[input];
  return map(real, {centred(op, input)},
             [&](const Exprs& v) { return cast(real, v[0]) * Affine::of_input(op, input).scale; });
}

/// [anchor, 4]: top, left, bottom and right. Encodings and anchors have y, x, height and width.
Tensor decode_boxes(const Call& op, const Dim& count) {
  require(op[0].dim(2) - 4, "a box must be encoded in at least 4 values", op[0].dim(2), 4);
  const Tensor encodings =
      convert(DType::float64, conform(real_input(op, 0), {1, count, op[0].dim(2)}, "the boxes"));
  const Tensor anchors =
      convert(DType::float64, conform(real_input(op, 2), {count, 4}, "the anchors"));
  const std::vector<double> listed = {op.real("y_scale"), op.real("x_scale"), op.real("h_scale"),
                                      op.real("w_scale")};
  const Tensor scales = convert(DType::float64, constant(Array::of(real, listed)));
  const Tensor corners = compute(real, {count, 2, 2}, [&](const Index& i) {
    const auto encoded = [&](const Dim& field) {
      return encodings(0, i[0], field) / scales(field);
    };
    const Expr size = anchors(i[0], i[2] + 2);
    const Expr centre = cast(real, encoded(i[2]) * size + anchors(i[0], i[2]));
    const Expr half = cast(real, 0.5 * exp(encoded(i[2] + 2)) * size);
    return select(i[1] < Dim(1), centre - half, centre + half);
  });
  return reshape(corners, {count, 4});
}

/// The intersection over union.
Expr overlap(const Tensor& boxes, const Dim& a, const Dim& b) {
  const auto area = [&](const Dim& box) {
    return (boxes(box, 2) - boxes(box, 0)) * (boxes(box, 3) - boxes(box, 1));
  };
  const auto shared = [&](int axis) {
    return max(min(boxes(a, axis + 2), boxes(b, axis + 2)) - max(boxes(a, axis), boxes(b, axis)),
               0);
  };
  const Expr common = shared(0) * shared(1);
  return select(area(a) > 0 && area(b) > 0, common / (area(a) + area(b) - common), 0);
}

/// `scores` is [group, anchor]. Each round picks the first best candidate that is left, and drops
/// those of its group that overlap it, or all of them once the group has had `per_group`. Gives the
/// flat position of each pick, or -1.
Tensor pick_best(const Call& op, const Tensor& boxes, const Tensor& scores, const Dim& rounds,
                 int64_t per_group) {
  ProcedureBuilder p;
  const Tensor left = p.buffer(map(scores, [&](const Expr& x) {
    return select(x >= op.real("nms_score_threshold"), x, -HUGE_VAL);
  }));
  const Tensor taken = p.buffer(fill(word, {scores.dim(0)}, 0));
  const Tensor picks = p.buffer(word, {rounds});
  p.loop(0, rounds, [&](const Dim& round) {
    const Expr best = p.variable(literal(real, -HUGE_VAL));
    const Expr pick = p.variable(literal(word, -1));
    p.loop(scores.shape(), [&](const Index& i) {
      p.branch(left(i) > best, [&] {
        p.set(best, left(i));
        p.set(pick, to_real(word, flatten(i, scores.shape())));
      });
    });
    p.set(picks(round), pick);
    p.branch(pick >= 0, [&] {
      const Expr anchors = to_real(word, scores.dim(1));
      const Dim group = to_dim(p.variable(pick / anchors));
      const Dim anchor = to_dim(p.variable(pick % anchors));
      p.set(taken(group), taken(group) + 1);
      p.set(left(group, anchor), literal(real, -HUGE_VAL));
      p.loop(0, scores.dim(1), [&](const Dim& other) {
        const Expr drops = taken(group) >= per_group ||
                           overlap(boxes, anchor, other) > op.real("nms_iou_threshold");
        p.set(left(group, other), select(drops, -HUGE_VAL, left(group, other)));
      });
    });
  });
  return p.finish()[2];
}

/// Gives the boxes, their classes, their scores and how many there are. Unused places are zero.
/// The regular method has a group for each class; the fast one has a single group, in which each
/// anchor stands for its best class.
Results detect(const Call& op) {
  const Dim anchors = op.ranked(0, 3).dim(1);
  const Dim classes = op.integer("num_classes");
  const Dim background = op.ranked(1, 3).dim(2) - classes;
  require(min(background, 1 - background),
          "there must be a score for each class, and at most one more", op[1].dim(2), classes);
  const Tensor given = conform(real_input(op, 1), {1, anchors, op[1].dim(2)}, "the scores");
  const Tensor all = swap_last_axes(slice(pick(given, 0, 0), 1, background, classes));
  const bool is_regular = op.flag("use_regular_nms");
  const Tensor scores = is_regular ? all : reduce_axes(Op::maximum, all, {0});
  const Tensor winners = arg_extreme(Op::maximum, all, 0);
  const Tensor boxes = decode_boxes(op, anchors);
  const Dim rounds = op.integer("max_detections");
  const Tensor picks = pick_best(op, boxes, scores, rounds,
                                 is_regular ? op.integer("detections_per_class", 100) : INT32_MAX);

  const auto output = [&](const Shape& each,
                          const std::function<Expr(const Index& pick, const Index& rest)>& value) {
    return compute(real, join(1, rounds, each), [&](const Index& i) {
      const Index pick = unflatten(to_dim(max(picks(i[1]), 0)), scores.shape());
      return when(picks(i[1]) >= 0, cast(real, value(pick, part(i, 2))), 0);
    });
  };
  return {
      output({4}, [&](const Index& pick, const Index& side) { return boxes(pick[1], side); }),
      output({}, [&](const Index& pick,
                     const Index&) { return is_regular ? Expr(pick[0]) : winners(0, pick[1]); }),
      output({}, [&](const Index& pick, const Index&) { return scores(pick); }),
      convert(real, reduce_axes(Op::add, picks, {0},
                                [](const Expr& pick) { return cast(word, pick >= 0); }))};
}

}  // namespace

void add_tflite_detection_ops(OpTable& table) {
  table.custom("TFLite_Detection_PostProcess",
               "boxes:float32|byte scores:float32|byte anchors:float32|byte; detections_per_class "
               "h_scale max_classes_per_detection=1 max_detections nms_iou_threshold "
               "nms_score_threshold num_classes use_regular_nms w_scale x_scale y_scale",
               detect);
}

}  // namespace kpack
