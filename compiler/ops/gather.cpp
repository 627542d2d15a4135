// Ops that read at indices taken from a tensor. None reads outside its data, whatever those are.
#include "compiler/ir/rewrite.h"
#include "compiler/ops/library.h"

namespace kpack {
namespace {

using IndexPolicy = std::function<std::pair<Dim, Expr>(const Expr& index, const Dim& extent)>;

/// A wild constant must not overflow an address that will never be used.
Dim usable(const Expr& index, const Dim& extent) {
  const Dim position = to_dim(index);
  return position.is_constant() &&
                 (position.constant() < 0 || position.constant() >= extent.range().high)
             ? 0
             : position;
}

std::pair<Dim, Expr> wrap_or_fail(const Expr& index, const Dim& extent) {
  const CheckedIndex checked(index, extent);
  return {checked.position, checked.valid};
}

/// GatherV2 reports a negative index, and gives zeros for one past the end.
std::pair<Dim, Expr> zeros_past_the_end(const Expr& index, const Dim& extent) {
  const Expr wide = cast(DType::int64, index);
  return {usable(wide, extent),
          check(wide >= 0, Scope::label() + ": an index is negative") && wide < Expr(extent)};
}

/// out[outer..., picked..., inner...] = data[outer..., indices[batch..., picked...], inner...]
Tensor gather(const Tensor& data, const Tensor& indices, int64_t axis, int64_t batch_dims,
              const IndexPolicy& policy) {
  const int64_t inner = axis + indices.rank() - batch_dims;
  return compute(
      data.dtype(), splice(data.shape(), axis, part(indices.shape(), batch_dims)),
      [&](const Index& i) {
        const auto [position, valid] =
            policy(resolve(indices(part(i, 0, batch_dims), part(i, axis, inner))), data.dim(axis));
        return when(valid, data.stored(join(part(i, 0, axis), position, part(i, inner))), 0);
      });
}

Tensor with_batch_of(const Tensor& data, const Tensor& indices, int64_t batch_dims) {
  if (batch_dims < 0 || batch_dims > indices.rank() || batch_dims >= data.rank())
    throw Error("batch_dims {} is out of range", batch_dims);
  return conform(indices,
                 join(part(data.shape(), 0, batch_dims), part(indices.shape(), batch_dims)),
                 "the indices");
}

Tensor gather_v2(const Call& op) {
  const int64_t batch_dims =
      op.integer("batch_dims", 0) + (op.integer("batch_dims", 0) < 0 ? op[1].rank() : 0);
  const Tensor indices = with_batch_of(op[0], op[1], batch_dims);
  const auto along = [&](int64_t axis) {
    if (axis < batch_dims)
      throw Error("axis {} must be at least batch_dims, which is {}", axis, batch_dims);
    return gather(op[0], indices, axis, batch_dims, zeros_past_the_end);
  };
  return op.has(2) ? for_axis(op, 2, axes_from(batch_dims, op[0].rank()), along)
                   : along(op.axis("axis"));
}

Tensor gather_elements(const Call& op) {
  const Tensor& data = op[0];
  const int64_t axis = op.axis("axis", 0);
  const Tensor& indices = element_indices(op, axis);
  return compute(data.dtype(), indices.shape(), [&](const Index& i) {
    const CheckedIndex index(indices(i), data.dim(axis));
    return when(index.valid, data.stored(splice(i, axis, index.position)), 0);
  });
}

Tensor gather_nd(const Call& op) {
  const Tensor& data = op[0];
  const int64_t batch_dims = op.integer("batch_dims", 0);
  const Tensor indices = with_batch_of(data, op.ranked(1, 1, max_rank), batch_dims);
  if (batch_dims == indices.rank()) throw Error("batch_dims {} is out of range", batch_dims);
  const int64_t depth = index_depth(indices, data.rank() - batch_dims);
  const int64_t lead = indices.rank() - 1;
  return compute(
      data.dtype(), join(part(indices.shape(), 0, lead), part(data.shape(), batch_dims + depth)),
      [&](const Index& i) {
        Index source = part(i, 0, batch_dims);
        Expr valid = literal(DType::boolean, 1);
        for (int64_t k = 0; k < depth; ++k) {
          const CheckedIndex index(indices(part(i, 0, lead), k), data.dim(batch_dims + k));
          source.push_back(index.position);
          valid = valid && index.valid;
        }
        return when(valid, data.stored(join(source, part(i, lead))), 0);
      });
}

}  // namespace

CheckedIndex::CheckedIndex(const Expr& index, const Dim& extent, bool wraps) {
  Expr wide = cast(DType::int64, index);
  if (wraps) wide = select(wide < 0, wide + Expr(extent), wide);
  valid = check(wide >= 0 && wide < Expr(extent), Scope::label() + ": an index is out of range");
  position = usable(wide, extent);
}

Tensor gather(const Tensor& data, const Tensor& indices, int64_t axis) {
  return gather(data, indices, axis, 0, wrap_or_fail);
}

int64_t index_depth(const Tensor& indices, int64_t rank) {
  const Dim& depth = indices.dim(-1);
  if (!depth.is_constant() || depth.constant() > rank)
    throw Error("the last dim of the indices must be fixed, and at most the data's rank");
  return depth.constant();
}

Expr item_at(const Index& items, const Dim& place) {
  Expr item(items.back());
  for (int64_t i = std::ssize(items) - 1; i-- > 0;)
    item = select(place <= Dim(i), Expr(at(items, i)), item);
  return item;
}

const Tensor& element_indices(const Call& op, int64_t axis) {
  const Tensor& data = op[0];
  const Tensor& indices = op.ranked(1, data.rank());
  for (int64_t a = 0; a < data.rank(); ++a) {
    if (a != axis)
      require(data.dim(a) - indices.dim(a), "a dim of the indices must be at most that of the data",
              indices.dim(a), data.dim(a));
  }
  return indices;
}

void add_gather_ops(OpTable& table) {
  table.onnx("Gather", "data:any indices:index; axis",
             [](const Call& op) { return gather(op[0], op[1], op.axis("axis", 0)); });
  table.ascend("GatherV2", "x:any indices:index axis:index?", gather_v2);
  table.ascend("GatherV2D", "x:any indices:index", gather_v2);
  table.onnx("GatherElements", "data:any indices:index; axis", gather_elements);
  table.onnx("GatherND", "data:any indices:index; batch_dims", gather_nd);
}

}  // namespace kpack
