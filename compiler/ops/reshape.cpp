// Ops that change a tensor's shape but not its elements, and ops that read a shape.
#include <algorithm>
#include <numeric>

#include "compiler/ir/print.h"
#include "compiler/ir/shape_arithmetic.h"
#include "compiler/ops/library.h"

namespace kpack {
namespace {

/// The index into `from` of the element at `index` of `to`. Leading groups of axes that have equal
/// sizes are mapped on their own, which keeps the arithmetic short.
Index reindex(const Index& index, const Shape& to, const Shape& from) {
  for (int64_t m = 1; m < std::ssize(to); ++m) {
    for (int64_t n = 1; n < std::ssize(from); ++n) {
      if (volume(part(to, 0, m)) != volume(part(from, 0, n)) ||
          volume(part(to, m)) != volume(part(from, n)))
        continue;
      return join(unflatten(flatten(part(index, 0, m), part(to, 0, m)), part(from, 0, n)),
                  reindex(part(index, m), part(to, m), part(from, n)));
    }
  }
  return unflatten(flatten(index, to), from);
}

/// Whether an item of a new shape is -1. A symbolic one may not be.
Expr takes_the_rest(const Expr& item) {
  if (!item.is(Op::index) || item->dims[0].reads_data()) return equal(item, -1);
  require(item->dims[0], "a symbolic dim of the new shape must be at least 0", item->dims[0], 0);
  return literal(DType::boolean, 0);
}

/// Reshape's rules: 0 copies the input's dim, and -1 takes up the rest.
Shape target_shape(const Call& op, const Shape& input, Exprs wanted, bool zero_copies) {
  for (size_t axis = 0; zero_copies && axis < std::min(wanted.size(), input.size()); ++axis) {
    const Expr same(input[axis]);
    if (wanted[axis].same_as(same)) continue;
    if (wanted[axis].is(Op::index) && !equal(wanted[axis], 0).is_value(0)) {
      const Dim dim = to_dim(wanted[axis]);
      require(max(dim - 1, -input[axis]),
              "a symbolic dim of the new shape may be 0 only if the input's dim is", dim,
              input[axis]);
    } else {
      wanted[axis] = select(equal(wanted[axis], 0), same, wanted[axis]);
    }
  }
  if (std::ranges::count_if(wanted, [](const Expr& dim) { return dim.is_value(-1); }) > 1)
    throw Error("the new shape has more than one -1");
  Expr others(Dim(1));
  for (const Expr& dim : wanted) others = others * select(takes_the_rest(dim), 1, dim);
  const Dim divisor = to_dim(others);
  if (divisor == 0 && std::ranges::any_of(wanted, [](const Expr& dim) { return dim.is_value(-1); }))
    throw Error("-1 is ambiguous in a shape whose other dims multiply to 0");
  const Expr rest =
      divisor.reads_data() ? Expr(volume(input)) / others : Expr(volume(input) / divisor);
  for (Expr& dim : wanted) dim = select(takes_the_rest(dim), rest, dim);
  return op.output_shape(wanted);
}

/// A dim that values decide is taken not to be 1, since no flag could settle it.
bool is_one(const Dim& dim) {
  const Dim condition = symbolic_value(equal(dim, Dim(1))).value_or(0);
  if (const std::optional<bool> assumed = Scope::current().assumed(condition)) return *assumed;
  if (is_early(condition)) throw Undecided(condition, Scope::label());
  require(max(dim - 2, -dim), "with no axes given, a symbolic dim must differ from 1", dim, 1);
  return false;
}

Tensor squeeze(const Call& op) {
  const Tensor& x = op[0];
  Integers axes = normalise_axes(op.listed("axes", 1).value_or(Integers{}), x.rank());
  const bool squeezes_all = axes.empty();
  for (int64_t axis = 0; squeezes_all && axis < x.rank(); ++axis) {
    if (is_one(x.dim(axis))) axes.push_back(axis);
  }
  for (const int64_t axis : axes)
    require_equal(x.dim(axis), 1, "a squeezed dim must be equal to 1");
  return drop_axes(x, axes);
}

Tensor unsqueeze(const Call& op) {
  Integers axes = op.has(1) ? op.known_integers(1) : op.integers("axes");
  axes = normalise_axes(axes, op[0].rank() + std::ssize(axes));
  std::ranges::sort(axes);
  Shape shape = op[0].shape();
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return reshape(op[0], shape);
}

Tensor shape_of(const Call& op) {
  const int64_t rank = op[0].rank();
  const auto end = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t first = end(op.integer("start", 0));
  const Shape dims = part(op[0].shape(), first, std::max(first, end(op.integer("end", rank))));
  return compute(DType::int64, {std::ssize(dims)},
                 [&](const Index& i) { return item_at(dims, i[0]); });
}

Tensor ascend_reshape(const Call& op) {
  const Shape& shape = op[0].shape();
  const int64_t first = normalise_axis(op.integer("axis", 0), op[0].rank() + 1);
  const int64_t count =
      op.integer("num_axes", -1) == -1 ? op[0].rank() - first : op.integer("num_axes");
  if (count < 0 || count > op[0].rank() - first)
    throw Error("num_axes {} is out of range for rank {}", count, op[0].rank());
  Exprs wanted;
  for (const Dim& dim : shape) wanted.emplace_back(dim);
  const Exprs middle = op.values(1);
  wanted.insert(wanted.erase(wanted.begin() + first, wanted.begin() + first + count),
                middle.begin(), middle.end());
  return reshape(op[0], target_shape(op, shape, wanted, false));
}

}  // namespace

Integers axes_from(int64_t first, int64_t last) {
  Integers axes(static_cast<size_t>(std::max<int64_t>(last - first, 0)));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Tensor reshape(const Tensor& x, const Shape& shape) {
  if (shape == x.shape()) return x;
  require_equal(x.size(), volume(shape), "the sizes before and after reshaping must be equal");
  return compute(x.dtype(), shape,
                 [&](const Index& i) { return x.stored(reindex(i, shape, x.shape())); });
}

Tensor conform(const Tensor& x, const Shape& shape, const std::string& what) {
  if (shape == x.shape()) return x;
  if (x.shape().size() != shape.size())
    throw Error("{} must have the shape {}, but has {}", what, to_string(shape),
                to_string(x.shape()));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    require_equal(x.shape()[axis], shape[axis],
                  fmt::format("dim {} of {} and the expected one must be equal", axis, what));
  }
  return compute(x.dtype(), shape, [&](const Index& i) { return x.stored(i); });
}

void add_reshape_ops(OpTable& table) {
  table.onnx("Reshape", "data:any shape:int64; allowzero", [](const Call& op) {
    return reshape(op[0], target_shape(op, op[0].shape(), op.values(1), !op.flag("allowzero")));
  });
  table.ascend("Reshape", "x:any shape:index", ascend_reshape);
  table.onnx("Flatten", "input:any; axis", [](const Call& op) {
    const int64_t axis = op.integer("axis", 1) == op[0].rank() ? op[0].rank() : op.axis("axis", 1);
    return reshape(op[0],
                   {volume(part(op[0].shape(), 0, axis)), volume(part(op[0].shape(), axis))});
  });
  table.onnx("Squeeze", "data:any axes:int64?; axes", squeeze);
  table.onnx("Unsqueeze", "data:any axes:int64?; axes", unsqueeze);
  table.onnx("Expand", "input:any shape:int64", [](const Call& op) {
    const Exprs wanted = op.values(1);
    Shape dims;
    const int64_t skipped = std::max<int64_t>(op[0].rank() - std::ssize(wanted), 0);
    for (const Expr& dim : wanted) dims.push_back(op.output_dim(dim, skipped + std::ssize(dims)));
    const Shape shape = broadcast_shapes(op[0].shape(), dims);
    return compute(op[0].dtype(), shape,
                   [&](const Index& i) { return broadcast_element(op[0], shape, i); });
  });
  table.onnx("Shape", "data:any; end start", shape_of);
  table.onnx("Size", "data:any",
             [](const Call& op) { return fill(DType::int64, {}, Expr(op[0].size())); });
}

}  // namespace kpack
