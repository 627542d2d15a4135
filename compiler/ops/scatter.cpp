// Ops that write at indices taken from a tensor. Updates are applied in order, and one whose index
// is out of range fails the run and writes nothing.
#include "compiler/ir/procedure.h"
#include "compiler/ops/library.h"

namespace kpack {
namespace {

struct Destination {
  Index index;
  Expr valid;
};

using Router = std::function<Destination(const Index&)>;

Tensor scatter_mean(const Tensor& data, const Tensor& updates, const Router& destination_of);

/// Exporters edit shapes by scattering into them.
bool is_shape_like(const Tensor& x) {
  return x.size().is_constant() && x.size().constant() <= int64_t{2} * max_rank &&
         (is_signed(x.dtype()) || !x->reads_input);
}

/// Says each element on its own, so that shape arithmetic can see through it.
Tensor scatter_by_choices(const Tensor& data, const Tensor& updates, std::optional<Op> combiner,
                          const Router& destination_of) {
  return compute(data.dtype(), data.shape(), [&](const Index& i) {
    Expr element = data(i);
    for (int64_t k = 0; k < updates.size().constant(); ++k) {
      const Index from = unflatten(k, updates.shape());
      const Destination to = destination_of(from);
      Expr hits = to.valid;
      for (size_t axis = 0; axis < i.size(); ++axis)
        hits = hits && equal(Expr(i[axis]), Expr(to.index[axis]));
      element = select(hits, combiner ? binary(*combiner, element, updates(from)) : updates(from),
                       element);
    }
    return element;
  });
}

Tensor scatter(const Tensor& data, const Tensor& updates, const std::string& reduction,
               const Router& destination_of) {
  if (reduction == "mean") return scatter_mean(data, updates, destination_of);
  static const std::map<std::string, Op> combiners = {
      {"add", Op::add}, {"mul", Op::multiply}, {"max", Op::maximum}, {"min", Op::minimum}};
  const bool replaces = reduction == "none";
  // On bools, a sum is "or".
  const Op combiner = replaces ? Op::add
                      : reduction == "add" && data.dtype() == DType::boolean
                          ? Op::maximum
                          : combiners.at(reduction);
  if (is_shape_like(data) && is_shape_like(updates) && data.size() != 0)
    return scatter_by_choices(data, updates, replaces ? std::nullopt : std::optional(combiner),
                              destination_of);
  ProcedureBuilder p;
  const Tensor result = p.buffer(replaces ? data : widen(data));
  p.loop(updates.shape(), [&](const Index& i) {
    const Destination to = destination_of(i);
    p.branch(to.valid, [&] {
      p.set(result(to.index),
            replaces ? updates(i) : binary(combiner, result(to.index), updates(i)));
    });
  });
  return convert(data.dtype(), p.finish()[0]);
}

/// An element's own value counts as one of those that are averaged. No sum overflows: floats are
/// divided first, and integers add up their quotients and their remainders apart.
Tensor scatter_mean(const Tensor& data, const Tensor& updates, const Router& destination_of) {
  if (data.dtype() == DType::boolean) throw Error("bools have no mean");
  const DType type = is_float(data.dtype())    ? DType::float64
                     : is_signed(data.dtype()) ? DType::int64
                                               : DType::uint64;
  const Tensor counts =
      scatter(fill(type, data.shape(), 1), fill(type, updates.shape(), 1), "add", destination_of);
  const auto total = [&](Op share) {
    const Tensor shares = compute(type, updates.shape(), [&](const Index& i) {
      const Destination to = destination_of(i);
      return when(to.valid, binary(share, cast(type, updates(i)), counts(to.index)), 0);
    });
    return scatter(zip(share, convert(type, data), counts), shares, "add", destination_of);
  };
  if (is_float(type)) return convert(data.dtype(), total(Op::divide));
  return map(data.dtype(), {total(Op::divide), total(Op::remainder), counts},
             [](const Exprs& v) { return v[0] + floored_quotient(v[1], v[2]); });
}

std::string reduction_of(const Call& op) {
  return op.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
}

Tensor scatter_elements(const Call& op) {
  const Tensor& data = op[0];
  const int64_t axis = op.axis("axis", 0);
  const Tensor& indices = element_indices(op, axis);
  return scatter(data, conform(op[2], indices.shape(), "the updates"), reduction_of(op),
                 [&](const Index& i) {
                   const CheckedIndex index(indices(i), data.dim(axis));
                   return Destination{splice(i, axis, index.position), index.valid};
                 });
}

Tensor scatter_nd(const Call& op) {
  const Tensor& data = op[0];
  const Tensor& indices = op.ranked(1, 1, max_rank);
  const int64_t lead = indices.rank() - 1;
  const int64_t depth = index_depth(indices, data.rank());
  const Tensor updates = conform(
      op[2], join(part(indices.shape(), 0, lead), part(data.shape(), depth)), "the updates");
  return scatter(data, updates, reduction_of(op), [&](const Index& i) {
    Destination to{{}, literal(DType::boolean, 1)};
    for (int64_t k = 0; k < depth; ++k) {
      const CheckedIndex index(indices(part(i, 0, lead), k), data.dim(k));
      to = {join(to.index, index.position), to.valid && index.valid};
    }
    return Destination{join(to.index, part(i, lead)), to.valid};
  });
}

Tensor tensor_scatter(const Call& op) {
  const Tensor& cache = op.ranked(0, 2, max_rank);
  const int64_t axis = op.axis("axis", -2);
  const Tensor update = conform(
      op[1], splice(cache.shape(), axis, op.ranked(1, cache.rank()).dim(axis)), "the update");
  Tensor starts = op.has(2) ? conform(op[2], {cache.dim(0)}, "write_indices")
                            : fill(DType::int64, {cache.dim(0)}, 0);
  const bool wraps = op.choice("mode", {"linear", "circular"}) == "circular";
  // A cache may be written in place, so an update that does not fit must fail before any of it is.
  if (!wraps && starts->reads_input) {
    starts = map(starts, [&](const Expr& start) {
      const Expr fits = start >= 0 && start <= Expr(cache.dim(axis) - update.dim(axis));
      return select(
          check(fits || equal(update.size(), 0), Scope::label() + ": an index is out of range"),
          start, Expr(cache.dim(axis)));
    });
  }
  return scatter(cache, update, "none", [&](const Index& i) {
    const Expr position = starts(i[0]) + Expr(at(i, axis));
    const CheckedIndex index(wraps ? position % Expr(cache.dim(axis)) : position, cache.dim(axis),
                             wraps);
    return Destination{splice(i, axis, index.position), index.valid};
  });
}

Tensor max_unpool(const Call& op) {
  const Tensor& x = op.ranked(0, 3, max_rank);
  const Tensor indices = conform(op[1], x.shape(), "the indices");
  const auto count = static_cast<size_t>(x.rank() - 2);
  const Integers kernel = op.integers("kernel_shape");
  const Integers strides = op.integers("strides", Integers(count, 1));
  const Integers pads = op.integers("pads", Integers(2 * count, 0));
  if (kernel.size() != count || strides.size() != count || pads.size() != 2 * count)
    throw Error("the attributes must describe {} spatial axes", count);
  Shape shape = x.shape();
  for (size_t a = 0; a < count; ++a)
    shape[a + 2] = (shape[a + 2] - 1) * strides[a] + kernel[a] - pads[a] - pads[a + count];
  if (op.has(2)) shape = op.output_shape(op.values(2));
  if (std::ssize(shape) != x.rank()) throw Error("output_shape must have {} values", x.rank());
  const Tensor flat = scatter(fill(x.dtype(), {volume(shape)}, 0), x, "none", [&](const Index& i) {
    const CheckedIndex index(indices(i), volume(shape), false);
    return Destination{{index.position}, index.valid};
  });
  return reshape(flat, shape);
}

}  // namespace

void add_scatter_ops(OpTable& table) {
  table.onnx("Scatter", "data:T indices:index updates:T; axis", scatter_elements);
  table.onnx("ScatterElements", "data:T indices:index updates:T; axis reduction", scatter_elements);
  table.onnx("ScatterND", "data:T indices:index updates:T; reduction", scatter_nd);
  table.onnx("TensorScatter", "past_cache:T update:T write_indices:int64?; axis mode",
             tensor_scatter);
  table.onnx("MaxUnpool", "X:float I:int64 output_shape:int64?; kernel_shape pads strides",
             max_unpool);
}

}  // namespace kpack
