// What a band reads is found by interval arithmetic on the indices of its loads. So strides,
// dilations, padding, resizing and reshaping need no cases of their own, and an index that nothing
// is known about just needs the whole operand.
#include "compiler/passes/budget/bands.h"

#include <bit>

#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

/// An axis this many times as long as the one before it has the rows, and that one is a batch.
constexpr int64_t least_rows_per_sheet = 8;

using Ranges = std::map<const Atom*, Interval>;

Interval range_where(const Dim& dim, const Ranges& ranges);

Interval range_where(const Atom& atom, const Ranges& ranges) {
  if (atom.is_var() || atom.value) return ranges.contains(&atom) ? ranges.at(&atom) : atom.range;
  const Interval a = range_where(atom.left, ranges);
  const Interval b = range_where(atom.right, ranges);
  if (atom.kind == Atom::Kind::divide) return quotient(a, b);
  return atom.kind == Atom::Kind::minimum
             ? Interval{std::min(a.low, b.low), std::min(a.high, b.high)}
             : Interval{std::max(a.low, b.low), std::max(a.high, b.high)};
}

Interval range_where(const Dim& dim, const Ranges& ranges) {
  Interval sum{dim.constant(), dim.constant()};
  for (const Term& term : dim.terms()) {
    Interval product{term.coefficient, term.coefficient};
    for (const AtomRef& factor : term.factors) product = product * range_where(*factor, ranges);
    sum = sum + product;
  }
  return sum;
}

Interval common_part(const Interval& a, const Interval& b) {
  return {std::max(a.low, b.low), std::min(a.high, b.high)};
}

/// A load is in range wherever it is evaluated, which takes the padding off each of its indices.
Interval positions_read(const Expr& load, const Dim& position, const Ranges& ranges) {
  const Tensor tensor = tensor_of(load);
  const Shape shape = load->dims.size() == 1 ? Shape{tensor.size()} : tensor.shape();
  Interval box{0, 0};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t extent = shape[axis].constant();
    const Interval index = common_part(range_where(load->dims[axis], ranges), {0, extent - 1});
    if (index.low > index.high) return index;
    box = {box.low * extent + index.low, box.high * extent + index.high};
  }
  return common_part(box, range_where(position, ranges));
}

Ranges ranges_in(const Bands& bands, int64_t band, const Tensor& result) {
  const std::vector<Var>& axes = result.as<Compute>()->axes;
  const Index sheet = unflatten(band / bands.per_sheet(), part(result.shape(), 0, bands.axis));
  Ranges ranges;
  for (size_t i = 0; i < bands.axis; ++i) ranges[axes[i].get()] = sheet[i].range();
  const int64_t first = band % bands.per_sheet() * bands.rows;
  ranges[axes[bands.axis].get()] = {first, std::min(first + bands.rows, bands.extent) - 1};
  return ranges;
}

Bands::Need need_of(const Bands& bands, const Tensor& result, const Tensor& operand,
                    size_t buffer) {
  const size_t count = bands.count();
  const int64_t element = size_of(operand.dtype());
  Bands::Need need{buffer, std::vector(count + 1, INT64_MAX), std::vector<int64_t>(count)};
  for (const Expr& load : find_all(result.as<Compute>()->body, Op::load)) {
    if (tensor_of(load) != operand) continue;
    const Dim position = position_of(load);
    for (size_t band = 0; band < count; ++band) {
      const Interval read = positions_read(load, position, ranges_in(bands, band, result));
      if (read.low > read.high) continue;
      need.from[band] = std::min(need.from[band], read.low * element);
      need.until[band] = std::max(need.until[band], (read.high + 1) * element);
    }
  }
  for (size_t i = count; i-- > 0;) need.from[i] = std::min(need.from[i], need.from[i + 1]);
  for (size_t i = 1; i < count; ++i) need.until[i] = std::max(need.until[i], need.until[i - 1]);
  return need;
}

/// The first axis that is longer than 1, or the second if the first is a batch of too few.
size_t row_axis(const Shape& shape, int64_t wanted) {
  std::vector<size_t> axes;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] != 1) axes.push_back(i);
  }
  const int64_t first = shape[axes[0]].constant();
  const bool is_batch = axes.size() > 3 || (axes.size() == 3 && shape[axes[1]].constant() >=
                                                                    least_rows_per_sheet * first);
  return axes[is_batch && first < wanted ? 1 : 0];
}

/// A power of two keeps layers of different strides in step. But a short band needs code of its
/// own, so somewhat fewer rows are better if they leave none.
int64_t rows_for(int64_t extent, int64_t bands) {
  const auto rows = static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_ratio(extent, bands)));
  for (int64_t fewer = rows; 2 * fewer > rows; --fewer) {
    if (extent % fewer == 0) return fewer;
  }
  return rows;
}

}  // namespace

Bands::Bands(const Step& step, int64_t wanted) {
  const Shape& shape = step.result.shape();
  axis = row_axis(shape, wanted);
  sheets = volume(part(shape, 0, axis)).constant();
  extent = shape[axis].constant();
  rows = rows_for(extent, ceil_ratio(wanted, sheets));
  row_bytes = step.result.bytes().constant() / sheets / extent;
  for (const auto& [operand, buffer] : step.operands)
    needs.push_back(need_of(*this, step.result, operand, buffer));
}

}  // namespace kpack
