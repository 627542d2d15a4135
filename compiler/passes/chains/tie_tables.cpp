// Packed weights are a copy such as `packed[p, k, c] = w[64 * (16 * p + c) + k]`. A position in w
// is a number whose digits are p, c and k, so dividing by the strides tells where each element
// went.
#include "compiler/passes/chains/tie_tables.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "compiler/ir/evaluate.h"
#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

/// A smaller table is not worth the slower reads.
constexpr int64_t least_table_bytes = 4096;

/// Reads the elements of `values`, by their positions, from some other tensor.
struct Reader {
  Tensor values;
  std::function<Expr(const Dim&)> element;
};

bool holds_everywhere(const Var& position, const Expr& condition) {
  if (condition.is(Op::literal)) return condition.is_value(1);
  const Array results = evaluate(compute_over({position}, condition));
  return std::ranges::count(results.bytes(), std::byte{0}) == 0;
}

/// Where a copy has the element that it read from `position`, if `read` is a sum of strides.
std::optional<Index> index_in(const Compute& copy, const Dim& read, Dim position) {
  std::multimap<int64_t, size_t, std::greater<>> axes;  // By stride.
  for (size_t i = 0; i < copy.axes.size(); ++i) {
    const std::optional<Dim> stride = stride_of(read, copy.axes[i]);
    if (!stride) return std::nullopt;
    if (stride->constant() > 0) axes.emplace(stride->constant(), i);
  }
  Index index(copy.axes.size());
  for (const auto& [stride, axis] : axes) {
    index[axis] = position / stride;
    position = position % stride;
  }
  return index;
}

/// The same for the tensor that `reader.values` is a copy of, if that copy leaves nothing out.
std::optional<Reader> reader_of_source(const Reader& reader, const Dim& size) {
  const auto* copy = reader.values.as<Compute>();
  if (copy == nullptr) return std::nullopt;
  const bool is_padded = copy->body.is(Op::when);
  const Expr& load = is_padded ? copy->body[1] : copy->body;
  if (!load.is(Op::load) || tensor_of(load).size().constant() < size.constant())
    return std::nullopt;
  const Dim read = position_of(load);
  const Var position = Var::index(tensor_of(load).size());
  const std::optional<Index> index = index_in(*copy, read, position);
  if (!index) return std::nullopt;
  Rewriter there;
  there.replace(copy->axes, *index);
  const Expr is_found = inside(*index, reader.values.shape()) && equal(there(read), position);
  if (!holds_everywhere(position, is_padded ? is_found && there(copy->body[0]) : is_found))
    return std::nullopt;
  return Reader{tensor_of(load), [=](const Dim& wanted) {
                  const Index place = index_in(*copy, read, wanted).value();
                  return reader.element(flatten(place, reader.values.shape()));
                }};
}

bool is_transpose(const Array& a, const Array& b, size_t rows_of_a) {
  const auto step = static_cast<size_t>(size_of(a.dtype()));
  const size_t columns = a.size() / rows_of_a;
  const std::byte* next = a.bytes().data();
  const std::byte* other = b.bytes().data();
  for (size_t row = 0; row < rows_of_a; ++row) {
    for (size_t column = 0; column < columns; ++column, next += step) {
      if (std::memcmp(next, other + (column * rows_of_a + row) * step, step) != 0) return false;
    }
  }
  return true;
}

/// The largest of the stored arrays behind a constant, which is a quick way to tell most apart.
int64_t stored_size(const Tensor& constant) {
  int64_t size = 0;
  for (const Tensor& tensor : tensors_of(std::vector{constant})) {
    if (tensor.as<Array>() != nullptr) size = std::max(size, tensor.size().constant());
  }
  return size;
}

std::optional<Reader> reader_of(const Tensor& table, const Tensor& weights) {
  if (weights.dtype() != table.dtype() || stored_size(weights) != stored_size(table))
    return std::nullopt;
  Reader reader{weights, [=](const Dim& position) { return weights.stored({position}); }};
  while (std::optional<Reader> deeper = reader_of_source(reader, table.size())) reader = *deeper;
  if (reader.values.size() != table.size()) return std::nullopt;

  const Array wanted = evaluate(table);
  const Array found = evaluate(reader.values);
  if (std::memcmp(wanted.bytes().data(), found.bytes().data(), found.bytes().size()) == 0)
    return reader;
  const Dim rows = table.dim(0);
  const Dim columns = table.size() / rows;
  if (!is_transpose(wanted, found, rows.constant())) return std::nullopt;
  return Reader{table, [=](const Dim& position) {
                  return reader.element(position % columns * rows + position / columns);
                }};
}

void for_each_nest(Schedules& schedules, const std::function<void(Nest&)>& action) {
  for (ScheduledKernel& kernel : schedules.kernels) {
    for (Version& version : kernel.versions) {
      for (BandRun& run : version.runs) {
        for (ScheduledNest& piece : run.nests) action(piece.nest);
      }
    }
  }
}

}  // namespace

Schedules tie_tables(Schedules schedules) {
  std::set<Tensor> tables;
  std::set<Tensor> weights;
  for_each_nest(schedules, [&](const Nest& nest) {
    for (const Access& access : Workload(nest).accesses) {
      if (!access.tensor()->is_constant || bytes_of(access.tensor()) < least_table_bytes) continue;
      if (access.position.reads_data()) {
        tables.insert(access.tensor());
      } else if (access.is_reduced()) {
        weights.insert(access.tensor());
      }
    }
  });
  std::map<Tensor, Reader> readers;
  for (const Tensor& table : tables) {
    if (weights.contains(table)) continue;
    for (const Tensor& packed : weights) {
      if (readers.contains(table)) break;
      if (const std::optional<Reader> reader = reader_of(table, packed)) readers[table] = *reader;
    }
  }
  if (readers.empty()) return schedules;
  for_each_nest(schedules, [&](Nest& nest) {
    nest.value = Rewriter([&](const Expr& x) {
      const bool is_tied =
          x.is(Op::load) && readers.contains(tensor_of(x)) && position_of(x).reads_data();
      return is_tied ? readers.at(tensor_of(x)).element(position_of(x)) : x;
    })(nest.value);
  });
  return schedules;
}

}  // namespace kpack
