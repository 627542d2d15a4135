// NumPy's broadcasting, and functions of whole tensors by way of it.
#include "compiler/ir/print.h"
#include "compiler/ops/library.h"

namespace kpack {
namespace {

/// 0 if the two are equal, and negative otherwise.
Dim agreement(const Dim& a, const Dim& b) { return min(a - b, b - a); }

bool may_be_one(const Dim& dim) { return !equal(dim, Dim(1)).is_value(0); }

Expr unless_empty(const Dim& least, const Dim& most) { return Expr(most * min(least, 1)); }

/// The least and the greatest of the dims that have been broadcast to give `dim`.
std::pair<Dim, Dim> extremes_of(const Dim& dim) {
  const Atom* atom = dim.as_atom();
  const bool is_common = atom != nullptr && atom->formula &&
                         Expr(atom->formula).same_as(unless_empty(atom->left, atom->right));
  return is_common ? std::pair(atom->left, atom->right) : std::pair(dim, dim);
}

/// Whether `part` is 0 only if `whole` is, as is true of a slice `[:512]`.
bool is_zero_only_with(const Dim& part, const Dim& whole) {
  if (part == whole || proves(part - 1)) return true;
  const Atom* atom = part.as_atom();
  return atom != nullptr && atom->kind == Atom::Kind::minimum &&
         is_zero_only_with(atom->left, whole) && is_zero_only_with(atom->right, whole);
}

/// The greater of two dims, or 0 if either is. It remembers its parts, so that meeting one of them
/// again changes nothing.
Dim common_extent(const Dim& a, const Dim& b) {
  const Dim least = min(extremes_of(a).first, extremes_of(b).first);
  const Dim most = max(extremes_of(a).second, extremes_of(b).second);
  if (is_zero_only_with(least, most)) return most;
  return Scope::current().derived_dim(unless_empty(least, most), least, most);
}

Dim broadcast_dims(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  const std::string message = "dims that broadcast must be equal or 1";
  if (!may_be_one(a) && !may_be_one(b)) return require_equal(a, b, message);
  require(max(agreement(a, b), max(agreement(a, 1), agreement(b, 1))), message, a, b);
  if (!may_be_one(a)) return a;
  return may_be_one(b) ? common_extent(a, b) : b;
}

Index broadcast_index(const Shape& from, const Shape& to, const Index& index) {
  Index result = part(index, std::ssize(to) - std::ssize(from));
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != to[to.size() - from.size() + axis] && may_be_one(from[axis]))
      result[axis] = result[axis] * clamp(from[axis] - 1, 0, 1);
  }
  return result;
}

}  // namespace

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(join(Shape(b.size() - a.size(), 1), a), b);
  Shape shape = a;
  for (size_t i = 0, axis = a.size() - b.size(); i < b.size(); ++i, ++axis)
    shape[axis] = broadcast_dims(a[axis], b[i]);
  return shape;
}

Expr broadcast_element(const Tensor& x, const Shape& shape, const Index& index) {
  return x(broadcast_index(x.shape(), shape, index));
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  if (x.rank() > std::ssize(shape))
    throw Error("the shape {} does not broadcast to {}", to_string(x.shape()), to_string(shape));
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim& wanted = at(shape, std::ssize(shape) - x.rank() + axis);
    require(max(agreement(x.dim(axis), wanted), agreement(x.dim(axis), 1)),
            "a dim must be 1 or equal to the one that it broadcasts to", x.dim(axis), wanted);
  }
  return compute(x.dtype(), shape, [&](const Index& i) { return broadcast_element(x, shape, i); });
}

Tensor map(DType dtype, const Tensors& operands, const std::function<Expr(const Exprs&)>& element) {
  Shape shape;
  for (const Tensor& operand : operands) shape = broadcast_shapes(shape, operand.shape());
  return compute(dtype, shape, [&](const Index& i) {
    Exprs values;
    for (const Tensor& operand : operands) values.push_back(broadcast_element(operand, shape, i));
    return element(values);
  });
}

Tensor map(const Tensor& x, const std::function<Expr(const Expr&)>& element) {
  return compute(x.dtype(), x.shape(), [&](const Index& i) { return element(x(i)); });
}

Tensor zip(Op op, const Tensor& a, const Tensor& b) {
  return map(a.dtype(), {a, b},
             [&](const Exprs& x) { return binary(op, x[0], cast(x[0].dtype(), x[1])); });
}

Tensor convert(DType dtype, const Tensor& x) {
  return x.dtype() == dtype ? x : compute(dtype, x.shape(), [&](const Index& i) { return x(i); });
}

Tensor cast(DType dtype, const Tensor& x) {
  if (!is_half(dtype)) return convert(dtype, x);
  return compute(dtype, x.shape(), [&](const Index& i) { return cast(dtype, x(i)); });
}

DType working_type(const Call& op, const std::string& attribute) {
  return op.dtype(attribute, DType::float32) == DType::float64 ? DType::float64
                                                               : widened(op[0].dtype());
}

Tensor fill(DType dtype, const Shape& shape, const Expr& value) {
  return compute(dtype, shape, [&](const Index&) { return value; });
}

}  // namespace kpack
