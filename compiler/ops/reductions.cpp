#include <algorithm>
#include <cmath>

#include "compiler/frontend/ascend_names.h"
#include "compiler/ir/procedure.h"
#include "compiler/ops/library.h"

namespace kpack {
namespace {

using Reduction = std::function<Tensor(const Tensor&, const Integers&)>;

Expr square(const Expr& x) { return x * x; }

/// Roots and logarithms of integers are taken in float64.
Tensor as_real(const Tensor& x) { return is_float(x.dtype()) ? x : convert(DType::float64, x); }

Reduction by(Op combiner, const std::function<Expr(const Expr&)>& term = std::identity(),
             Expr (*finish)(const Expr&) = nullptr) {
  return [=](const Tensor& x, const Integers& axes) {
    return finish != nullptr ? map(reduce_axes(combiner, as_real(x), axes, term), finish)
                             : reduce_axes(combiner, x, axes, term);
  };
}

Tensor log_sum_exp(const Tensor& input, const Integers& axes) {
  const Tensor x = widen(as_real(input));
  const Tensor peak = map(reduce_axes(Op::maximum, x, axes),
                          [](const Expr& m) { return select(abs(m) < HUGE_VAL, m, 0); });
  return zip(Op::add, by(Op::add, exp, log)(zip(Op::subtract, x, peak), axes), peak);
}

Expr log_add_exp(const Expr& a, const Expr& b) {
  const Expr peak = max(a, b);
  return select(abs(peak) < HUGE_VAL, peak + log1p(exp(-abs(a - b))), peak);
}

Tensor apply_reduction(const Reduction& reduction, const Tensor& x, Integers axes, bool keeps_dims,
                       bool empty_means_all) {
  if (axes.empty() && empty_means_all) axes = axes_from(0, x.rank());
  for (int64_t& axis : axes) axis = normalise_axis(axis, x.rank());
  const Tensor result = convert(x.dtype(), reduction(x, axes));
  return keeps_dims ? result : drop_axes(result, axes);
}

Tensor ascend_arg_max(const Call& op) {
  const auto dtype = op.has("dtype")                ? ascend_dtype(op.integer("dtype"))
                     : op.output_spec(0) != nullptr ? op.output_spec(0)->dtype
                                                    : DType::int64;
  if (!is_integer(dtype))
    throw Error("the output must be of an integer type, not {}", name_of(dtype));
  const Integers given = op.has(1) ? op.known_integers(1) : op.integers("dimension");
  if (given.size() != 1) throw Error("dimension must be one value, not {}", given.size());
  const int64_t axis = normalise_axis(given[0], op[0].rank());
  return convert(dtype, drop_axes(arg_extreme(Op::maximum, op[0], axis), {axis}));
}

/// The axes after `axis` are scanned side by side, each line with a total of its own.
Tensor running(const std::function<Expr(const Expr&, const Expr&)>& combine, const Expr& identity,
               const Tensor& x, int64_t axis, bool exclusive = false, bool reversed = false) {
  const Shape lines = part(x.shape(), axis + 1);
  ProcedureBuilder p;
  const Tensor result = p.buffer(x.dtype(), x.shape());
  const Tensor totals = volume(lines) != 1 ? p.buffer(identity.dtype(), lines) : Tensor();
  const Expr only_total = p.variable(identity);
  const auto total = [&](const Index& line) { return totals ? totals(line) : only_total; };
  p.loop(part(x.shape(), 0, axis), [&](const Index& outer) {
    p.loop(lines, [&](const Index& line) { p.set(total(line), identity); });
    p.loop(join(x.dim(axis), lines), [&](const Index& k) {
      const Index line = part(k, 1);
      const Index i = join(outer, reversed ? x.dim(axis) - 1 - k[0] : k[0], line);
      if (exclusive) p.set(result(i), total(line));
      p.set(total(line), combine(total(line), x(i)));
      if (!exclusive) p.set(result(i), total(line));
    });
  });
  return p.finish()[0];
}

}  // namespace

Tensor reduce_axes(Op combiner, const Tensor& x, const Integers& axes,
                   const std::function<Expr(const Expr&)>& term) {
  Shape kept = x.shape();
  Shape reduced(kept.size(), 1);
  for (const int64_t axis : axes) {
    at(kept, axis) = 1;
    at(reduced, axis) = x.dim(axis);
  }
  return compute(widened(x.dtype()), kept, [&](const Index& i) {
    return reduce_over(combiner, reduced, [&](Index k) {
      std::ranges::transform(i, k, k.begin(), std::plus<>());
      return term(x(k));
    });
  });
}

Tensor mean(const Tensor& x, const Integers& axes) {
  Shape reduced(x.shape().size(), 1);
  for (const int64_t axis : axes) at(reduced, axis) = x.dim(axis);
  const Tensor sum = reduce_axes(Op::add,
                                 is_signed(x.dtype())  ? convert(DType::int64, x)
                                 : is_float(x.dtype()) ? x
                                                       : convert(DType::uint64, x),
                                 axes);
  return map(sum,
             [&](const Expr& total) { return total / to_real(total.dtype(), volume(reduced)); });
}

Tensor drop_axes(const Tensor& x, const Integers& axes) {
  Shape shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) shape.push_back(x.dim(axis));
  }
  return compute(x.dtype(), shape, [&](const Index& i) {
    Index source;
    auto next = i.begin();
    for (int64_t axis = 0; axis < x.rank(); ++axis)
      source.push_back(std::ranges::count(axes, axis) == 0 ? *next++ : 0);
    return x.stored(source);
  });
}

/// Finds the extreme, and then where it is: both are plain reductions, and vectorise. A NaN wins.
Tensor arg_extreme(Op combiner, const Tensor& x, int64_t axis, bool last) {
  const Dim& extent = x.dim(axis);
  require(extent - 1, "the dim that is searched must be at least 1", extent, 1);
  const Tensor extreme = reduce_axes(combiner, x, {axis});
  const DType counter = extent.range().high <= INT32_MAX ? DType::int32 : DType::int64;
  const Op nearest = last ? Op::maximum : Op::minimum;
  return compute(DType::int64, extreme.shape(), [&](const Index& i) {
    return reduce_over(nearest, {extent}, [&](const Index& k) {
      const Expr value = x(splice(i, axis, k[0]));
      return select(equal(value, extreme(i)) || is_nan(value), to_real(counter, k[0]),
                    identity_of(nearest, counter));
    });
  });
}

Tensor for_axis(const Call& op, size_t input, const Integers& candidates,
                const std::function<Tensor(int64_t)>& result) {
  const Expr axis = op.scalar(input);
  const int64_t rank = op[0].rank();
  std::vector<std::pair<int64_t, Tensor>> results;
  for (const int64_t candidate : axis.is(Op::literal) ? Integers{} : candidates)
    results.emplace_back(candidate, result(candidate));
  if (std::ranges::any_of(results, [&](const auto& each) {
        return each.second.shape() != results[0].second.shape();
      })) {
    std::erase_if(results, [&](const auto& each) {
      return std::ranges::any_of(axes_from(0, each.second.rank()), [&](int64_t a) {
        return op.declared_bound(0, a) != each.second.dim(a);
      });
    });
  }
  if (results.empty()) return result(normalise_axis(op.known_integers(input)[0], rank));
  return compute(results[0].second.dtype(), results[0].second.shape(), [&](const Index& i) {
    Expr value;
    for (const auto& [candidate, tensor] : results) {
      const Expr is_it = equal(axis, candidate) || equal(axis, candidate - rank);
      value =
          value.defined()
              ? when(is_it, tensor.stored(i), value)
              : when(check(is_it,
                           Scope::label() +
                               ": the axis is out of range, or does not give the declared shape"),
                     tensor.stored(i), 0);
    }
    return value;
  });
}

void add_reduction_ops(OpTable& table) {
  const std::tuple<std::string, const char*, Reduction> reductions[] = {
      {"ReduceSum", "number", by(Op::add)},
      {"ReduceMax", "any", by(Op::maximum)},
      {"ReduceMean", "number", mean},
      {"ReduceMin", "any", by(Op::minimum)},
      {"ReduceProd", "number", by(Op::multiply)},
      {"ReduceL1", "number", by(Op::add, [](const Expr& x) { return abs(x); })},
      {"ReduceL2", "number", by(Op::add, square, sqrt)},
      {"ReduceSumSquare", "number", by(Op::add, square)},
      {"ReduceLogSum", "number", by(Op::add, std::identity(), log)},
      {"ReduceLogSumExp", "number", log_sum_exp},
  };
  for (const auto& [name, types, reduction] : reductions) {
    table.onnx(name, fmt::format("data:{} axes:int64?; axes keepdims noop_with_empty_axes", types),
               [reduction](const Call& op) {
                 return apply_reduction(reduction, op[0], op.listed("axes", 1).value_or(Integers{}),
                                        op.flag("keepdims", true),
                                        !op.flag("noop_with_empty_axes"));
               });
    if (name != "ReduceSum" && name != "ReduceMax" && name != "ReduceMean") continue;
    const auto lower = [reduction](const Call& op) {
      const Integers axes = op.has(1) ? op.known_integers(1) : op.integers("axes");
      return apply_reduction(reduction, op[0], axes, op.flag("keep_dims"),
                             !op.flag("noop_with_empty_axes", op.has(1)));
    };
    table.ascend(name, fmt::format("x:{} axes:index", types), lower);
    table.ascend(name + "D", fmt::format("x:{}", types), lower);
  }

  for (const auto& [name, combiner] : {std::pair("ArgMax", Op::maximum), {"ArgMin", Op::minimum}}) {
    table.onnx(name, "data:number; axis keepdims select_last_index", [combiner](const Call& op) {
      const Tensor found =
          arg_extreme(combiner, op[0], op.axis("axis", 0), op.flag("select_last_index"));
      return op.flag("keepdims", true) ? found : drop_axes(found, {op.axis("axis", 0)});
    });
  }
  table.ascend("ArgMaxD", "x:number", ascend_arg_max);
  table.ascend("ArgMaxV2", "x:number dimension:index", ascend_arg_max);

  for (const auto& [name, combiner] : {std::pair("CumSum", Op::add), {"CumProd", Op::multiply}}) {
    table.onnx(name, "x:number axis:index; exclusive reverse", [combiner](const Call& op) {
      return for_axis(op, 1, axes_from(0, op[0].rank()), [&](int64_t axis) {
        return running(std::bind_front(binary, combiner),
                       identity_of(combiner, widened(op[0].dtype())), op[0], axis,
                       op.flag("exclusive"), op.flag("reverse"));
      });
    });
  }
  table.onnx("LogCumSumExp", "X:float; axis", [](const Call& op) {
    return running(log_add_exp, literal(widened(op[0].dtype()), -HUGE_VAL), op[0],
                   op.axis("axis", 0));
  });
}

}  // namespace kpack
