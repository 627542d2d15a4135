// A sparse tensor is a tree with one level for each axis, and then one for each axis of its blocks.
// On a dense level a node has every child. On a compressed one, the children of node n have the
// indices from indices[segments[n]] up to indices[segments[n + 1]]. The leaves are the stored
// values.
#include "compiler/frontend/tflite_sparse.h"

#include <utility>

namespace kpack::tflite {
namespace {

using Integers = std::vector<int64_t>;

enum PatternField : uint8_t { traversal_order, block_map, levels_field };
enum LevelField : uint8_t { is_compressed, dense_size, segments_field, indices_field = 4 };

/// A union of lists of three types, whose tag is at `field`.
Integers index_list(const Table& level, int field) {
  const Table list = level.table(field + 1);
  switch (level.get<uint8_t>(field)) {
    case 1: return list.list<int32_t>(0);
    case 2: return list.list<uint16_t>(0);
    default: return list.list<uint8_t>(0);
  }
}

/// How many indices a level has, and how far apart they are in the dense tensor.
struct Step {
  int64_t extent;
  int64_t stride;
};

/// By axis: those of the tensor, counted in blocks, and then those of a block.
std::vector<Step> steps_of(const Table& pattern, const Integers& order,
                           const std::vector<Table>& levels, const Integers& shape) {
  std::vector<Step> steps(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis])
    steps[axis] = {shape[axis], stride};
  for (const int64_t blocked : pattern.list<int32_t>(block_map)) {
    const auto level = std::ranges::find(order, std::ssize(steps));
    Table::expect(level != order.end() && blocked >= 0 && blocked < std::ssize(shape));
    const int64_t size =
        levels[static_cast<size_t>(level - order.begin())].get<int32_t>(dense_size);
    const Step whole = steps[static_cast<size_t>(blocked)];
    Table::expect(size > 0 && whole.extent % size == 0);
    steps[static_cast<size_t>(blocked)] = {whole.extent / size, whole.stride * size};
    steps.push_back({size, whole.stride});
  }
  return steps;
}

}  // namespace

Array densify(const Table& pattern, DType dtype, const Integers& shape, Bytes data) {
  const Array dense(dtype, shape);
  if (dense.size() == 0) return dense;
  const Integers order = pattern.list<int32_t>(traversal_order);
  const std::vector<Table> levels = pattern.tables(levels_field);
  Table::expect(order.size() == levels.size());
  std::vector<Step> steps = steps_of(pattern, order, levels, shape);

  // Each node leads to a stored value or to an entry of some level's segments.
  size_t max_level_nodes = data.size();
  for (const Table& level : levels) max_level_nodes += index_list(level, segments_field).size();

  Integers positions = {0};  // Of the nodes on the level so far.
  for (size_t depth = 0; depth < levels.size(); ++depth) {
    Table::expect(order[depth] >= 0 && order[depth] < std::ssize(steps));
    const Step step = std::exchange(steps[static_cast<size_t>(order[depth])], {0, 0});
    const Integers segments = index_list(levels[depth], segments_field);
    const Integers indices = index_list(levels[depth], indices_field);
    const bool is_dense = levels[depth].get<uint8_t>(is_compressed) == 0;
    Table::expect(is_dense ||
                  (segments.size() > positions.size() && std::ranges::is_sorted(segments) &&
                   segments[0] >= 0 && segments.back() <= std::ssize(indices)));
    Integers children;
    for (size_t node = 0; node < positions.size(); ++node) {
      for (int64_t k = is_dense ? 0 : segments[node];
           k < (is_dense ? step.extent : segments[node + 1]); ++k) {
        const int64_t index = is_dense ? k : indices[static_cast<size_t>(k)];
        Table::expect(index >= 0 && index < step.extent && children.size() < max_level_nodes);
        children.push_back(positions[node] + index * step.stride);
      }
    }
    positions = std::move(children);
  }
  const Array values(dtype, {std::ssize(positions)}, data);
  for (int64_t i = 0; const int64_t position : positions) dense.set(position, values.at(i++));
  return dense;
}

}  // namespace kpack::tflite
