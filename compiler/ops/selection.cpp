// Ops that sort or filter. Each is a short sequential core that finds positions, and a gather.
#include <cmath>

#include "compiler/ir/procedure.h"
#include "compiler/ops/library.h"

namespace kpack {
namespace {

/// Whether item `a` of a row belongs strictly before item `b`.
using Order = std::function<Expr(const Index& row, const Dim& a, const Dim& b)>;

/// A total order, with NaN above everything.
Expr is_less(const Expr& a, const Expr& b) { return a < b || (is_nan(b) && !is_nan(a)); }

/// The positions of the first `k` of each row's `n` items, in order; ties keep theirs. A heap holds
/// the best so far with the worst on top, so most items cost one comparison.
Tensor first_in_order(const Shape& rows, const Dim& n, const Dim& k, const Order& order) {
  ProcedureBuilder p;
  const Tensor heaps = p.buffer(DType::int64, join(rows, k));
  p.loop(rows, [&](const Index& row) {
    const auto heap = [&](const Expr& slot) { return heaps(row, to_dim(slot)); };
    const auto precedes = [&](const Expr& a, const Expr& b) {
      return p.variable(order(row, to_dim(a), to_dim(b)) ||
                        (!order(row, to_dim(b), to_dim(a)) && a < b));
    };
    const auto sink = [&](const Expr& item, const Dim& from, const Dim& size) {
      const Expr slot = p.variable(Expr(from));
      const Expr child = p.variable(slot * 2 + 1);
      p.repeat(child < Expr(size), [&] {
        p.branch(child + 1 < Expr(size), [&] {
          p.set(child, child + cast(DType::int64, precedes(heap(child), heap(child + 1))));
        });
        const Expr sinks = precedes(item, heap(child));
        p.branch(sinks, [&] {
          p.set(heap(slot), heap(child));
          p.set(slot, child);
        });
        p.set(child, select(sinks, child * 2 + 1, Expr(size)));
      });
      p.set(heap(slot), item);
    };
    const Expr top(Dim(0));
    p.loop(0, k, [&](const Dim& i) { sink(Expr(k - 1 - i), k - 1 - i, k); });
    p.branch(k > Dim(0), [&] {
      p.loop(k, n, [&](const Dim& i) {
        p.branch(p.variable(order(row, i, to_dim(heap(top)))), [&] { sink(Expr(i), 0, k); });
      });
    });
    p.loop(1, k, [&](const Dim& i) {
      const Expr displaced = p.variable(heap(Expr(k - i)));
      p.set(heap(Expr(k - i)), heap(top));
      sink(displaced, 0, k - i);
    });
  });
  return p.finish()[0];
}

/// The positions below `n` at which `holds`. How many there are is a late dim.
Tensor positions_where(const Dim& n, const std::function<Expr(const Dim&)>& holds,
                       const std::optional<Dim>& most = std::nullopt) {
  const Tensor flags = compute(DType::boolean, {n}, [&](const Index& i) { return holds(i[0]); });
  ProcedureBuilder p;
  const Tensor positions = p.buffer(DType::int64, {n});
  const Tensor total = p.buffer(DType::int64, {});
  const Expr count = p.variable(Expr(Dim(0)));
  p.loop(0, n, [&](const Dim& i) {
    p.set(positions(to_dim(count)), Expr(i));
    p.set(count, count + cast(DType::int64, flags(i)));
  });
  p.set(total(), count);
  const Tensors results = p.finish();
  return slice(results[0], 0, 0,
               as_dim(results[1](), 0, most.value_or(n), "the number of results"));
}

/// A gather at positions that are known to be in range.
Tensor take(const Tensor& x, int64_t axis, const Tensor& positions) {
  return compute(x.dtype(), splice(x.shape(), axis, positions.dim(0)), [&](const Index& i) {
    return x.stored(splice(i, axis, to_dim(positions(at(i, axis)))));
  });
}

Tensor inverse_of(const Tensor& permutation) {
  ProcedureBuilder p;
  const Tensor inverse = p.buffer(DType::int64, permutation.shape());
  p.loop(0, permutation.dim(0),
         [&](const Dim& i) { p.set(inverse(to_dim(permutation(i))), Expr(i)); });
  return p.finish()[0];
}

Results top_k(const Call& op) {
  const Tensor& x = op[0];
  const int64_t axis = op.axis("axis", -1);
  const Dim k =
      op.output_dim(op.has(1) ? op.scalar(1) : Expr(Dim(op.integer("k"))), axis, x.dim(axis));
  require(x.dim(axis) - k, "k must be at most the dim", k, x.dim(axis));
  const Tensor found = first_in_order(splice(x.shape(), axis, 1), x.dim(axis), k,
                                      [&](const Index& row, const Dim& a, const Dim& b) {
                                        const bool largest = op.flag("largest", true);
                                        return is_less(x(splice(row, axis, largest ? b : a)),
                                                       x(splice(row, axis, largest ? a : b)));
                                      });
  const Shape shape = splice(x.shape(), axis, k);
  const Tensor indices = compute(
      DType::int64, shape, [&](const Index& i) { return found(splice(i, axis, 0), at(i, axis)); });
  return {compute(x.dtype(), shape,
                  [&](const Index& i) { return x.stored(splice(i, axis, to_dim(indices(i)))); }),
          indices};
}

Tensor non_zero(const Call& op) {
  const Tensor& x = op[0];
  const Tensor found = positions_where(
      x.size(), [&](const Dim& i) { return !equal(x(unflatten(i, x.shape())), 0); });
  return compute(DType::int64, {x.rank(), found.dim(0)}, [&](const Index& i) {
    return item_at(unflatten(to_dim(found(i[1])), x.shape()), i[0]);
  });
}

/// With no axis given, Compress and Unique work on the flattened input.
std::pair<Tensor, int64_t> input_and_axis(const Call& op) {
  return op.has("axis") ? std::pair(op[0], op.axis("axis"))
                        : std::pair(reshape(op[0], {op[0].size()}), int64_t{0});
}

Results unique(const Call& op) {
  const auto [x, axis] = input_and_axis(op);
  const Dim n = x.dim(axis);
  const Order order = [&](const Index&, const Dim& a, const Dim& b) {
    const Shape rest = splice(x.shape(), axis, 1);
    const auto first_below = [&](const Dim& low, const Dim& high) {
      return reduce_over(Op::minimum, rest, [&](const Index& i) {
        return select(is_less(x(splice(i, axis, low)), x(splice(i, axis, high))),
                      Expr(flatten(i, rest)), identity_of(Op::minimum, DType::int64));
      });
    };
    return first_below(a, b) < first_below(b, a);
  };
  const Tensor sorted = first_in_order({}, n, n, order);
  const Tensor starts = positions_where(n, [&](const Dim& i) {
    return when(i > Dim(0), order({}, to_dim(sorted(i - 1)), to_dim(sorted(i))), 1);
  });
  const Dim count = starts.dim(0);
  Tensor firsts = take(sorted, 0, starts);
  Tensor sizes = compute(DType::int64, {count}, [&](const Index& i) {
    return when(i[0] + 1 < count, starts(i[0] + 1), Expr(n)) - starts(i);
  });

  ProcedureBuilder p;
  Tensor groups = p.buffer(DType::int64, {n});
  p.loop(0, count, [&](const Dim& group) {
    p.loop(0, to_dim(sizes(group)), [&](const Dim& i) {
      p.set(groups(to_dim(sorted(to_dim(starts(group)) + i))), Expr(group));
    });
  });
  groups = p.finish()[0];
  if (!op.flag("sorted", true)) {
    const Tensor by_appearance = first_in_order(
        {}, count, count,
        [&](const Index&, const Dim& a, const Dim& b) { return firsts(a) < firsts(b); });
    firsts = take(firsts, 0, by_appearance);
    sizes = take(sizes, 0, by_appearance);
    groups = take(inverse_of(by_appearance), 0, groups);
  }
  return {take(x, axis, firsts), firsts, groups, sizes};
}

/// The intersection over union of two boxes of an image.
Expr overlap(const Tensor& boxes, const Dim& image, const Dim& a, const Dim& b, bool by_centre) {
  Expr common = 1;
  Expr areas[] = {1, 1};
  for (const int axis : {0, 1}) {
    Expr low = -HUGE_VAL;
    Expr high = HUGE_VAL;
    for (const int box : {0, 1}) {
      const Expr u = boxes(image, box == 0 ? a : b, axis);
      const Expr v = boxes(image, box == 0 ? a : b, axis + 2);
      low = max(low, by_centre ? u - v * 0.5 : min(u, v));
      high = min(high, by_centre ? u + v * 0.5 : max(u, v));
      areas[box] = areas[box] * (by_centre ? v : abs(u - v));
    }
    common = common * max(high - low, 0);
  }
  return common / (areas[0] + areas[1] - common);
}

Tensor non_max_suppression(const Call& op) {
  const Tensor& scores = op.ranked(1, 3);
  const Dim n = scores.dim(2);
  const Shape rows = part(scores.shape(), 0, 2);
  const Tensor boxes = conform(op[0], {scores.dim(0), n, 4}, "the boxes");
  const Expr limit = op.has(2) ? clamp(op.scalar(2), 0, Expr(n)) : Expr(Dim(0));
  const Tensor sorted =
      first_in_order(rows, n, n, [&](const Index& row, const Dim& a, const Dim& b) {
        return is_less(scores(row, b), scores(row, a));
      });

  ProcedureBuilder p;
  const Tensor is_kept = p.buffer(DType::boolean, scores.shape());
  const Tensor kept = p.buffer(DType::int64, {n});
  p.loop(rows, [&](const Index& row) {
    const Expr count = p.variable(Expr(Dim(0)));
    p.loop(0, n, [&](const Dim& rank) {
      const Dim box = to_dim(sorted(row, rank));
      const Expr keeps = p.variable(count < limit && (op.has(4) ? scores(row, box) > op.scalar(4)
                                                                : literal(DType::boolean, 1)));
      const Expr other = p.variable(Expr(Dim(0)));
      p.repeat(keeps && other < count, [&] {
        p.set(keeps, !(overlap(boxes, row[0], box, to_dim(kept(to_dim(other))),
                               op.flag("center_point_box")) > (op.has(3) ? op.scalar(3) : 0)));
        p.set(other, other + 1);
      });
      p.set(is_kept(row, rank), keeps);
      p.set(kept(to_dim(count)), Expr(box));
      p.set(count, count + cast(DType::int64, keeps));
    });
  });
  const Tensor flags = p.finish()[0];
  const Dim most = volume(rows) * (to_dim(limit).reads_data() ? n : to_dim(limit));
  const Tensor found = positions_where(
      flags.size(), [&](const Dim& i) { return flags(unflatten(i, flags.shape())); }, most);
  return compute(DType::int64, {found.dim(0), 3}, [&](const Index& i) {
    const Index place = unflatten(to_dim(found(i[0])), flags.shape());
    return select(i[1] < Dim(1), Expr(place[0]),
                  select(i[1] < Dim(2), Expr(place[1]), sorted(place)));
  });
}

}  // namespace

Tensor compress(const Tensor& x, int64_t axis, const Dim& count,
                const std::function<Expr(const Dim&)>& keeps) {
  return take(x, axis, positions_where(count, keeps));
}

void add_selection_ops(OpTable& table) {
  table.onnx("TopK", "X:number K:int64?; axis k largest sorted", top_k);
  table.onnx("NonZero", "X:any", non_zero);
  table.onnx("Compress", "input:any condition:bool; axis", [](const Call& op) {
    const auto [x, axis] = input_and_axis(op);
    return compress(x, axis, min(op.ranked(1, 1).dim(0), x.dim(axis)),
                    [&](const Dim& i) { return op[1](i); });
  });
  table.onnx("Unique", "X:any; axis sorted", unique);
  table.onnx("NonMaxSuppression",
             "boxes:T scores:T max_output_boxes_per_class:int64? iou_threshold:T? "
             "score_threshold:T? T=float32; center_point_box",
             non_max_suppression);
}

}  // namespace kpack
