#include "compiler/passes/loops/cache_hints.h"

#include <algorithm>

#include "compiler/ir/rewrite.h"
#include "compiler/passes/loops/prefetch.h"

namespace kpack {
namespace {

/// In sizes of L2: a tensor that comes from far enough to wait for, and one that no cache holds.
constexpr double distant = 4;
constexpr double uncachable = 24;
/// A window of more has enough arithmetic to hide the wait for its inputs.
constexpr double max_fetched_taps = 80;

}  // namespace

bool CacheHints::outgrows(const Tensor& tensor, double share_of_l2) const {
  return likely(tensor.size()) * size_of(tensor.dtype()) > share_of_l2 * likely(target_.l2_bytes);
}

/// Only whole lines can be stored without reading them first.
bool CacheHints::bypasses_cache() const {
  if (!target_.can_bypass_cache || !outgrows(output_, uncachable)) return false;
  const auto is_lines = [&](const Dim& elements) {
    return elements * size_of(output_.dtype()) % cache_line == 0;
  };
  return plan_.lane && stride_of(nest_.position, plan_.lane) == Dim(1) && is_lines(plan_.panel) &&
         is_lines(nest_.position - plan_.lane);
}

/// Stores finish in order, so by themselves they wait for few lines at a time, above all those that
/// another core has.
Block CacheHints::next_outputs(const TilePlace& place) const {
  if (!plan_.row || output_.as<Scratch>() != nullptr || !outgrows(output_, 1.0 / 8)) return {};
  std::vector<Expr> targets;
  for (const auto& [target, value] : place.assignments) targets.push_back(target);
  return prefetch_lines(targets, stride_of(nest_.position, plan_.row).value_or(0) * plan_.rows);
}

/// The tiles of a transpose's square each fetch a part of the next one.
Block CacheHints::next_square(const TilePlace& place) const {
  const int64_t side = plan_.square_side;
  if (side == 0 || !outgrows(output_, distant)) return {};
  const Var row = Var::index(side);
  const Var column = Var::index(side);
  Rewriter next;
  next.replace(nest_.outer, place.outer);
  Dim tile;
  int64_t tiles = 1;
  for (size_t i = 0; const auto& [axis, runs, chunk] : plan_.axes) {
    const Dim& start = place.corner[i++];
    const Dim edge = start / side * side;
    next.replace(axis, axis == plan_.row    ? edge + side + row
                       : axis == plan_.lane ? edge + column
                                            : start);
    tile = tile * chunk + start % side * chunk / side;
    tiles *= chunk;
  }
  const RowShare share{tile * side / tiles, std::max<int64_t>(side / tiles, 1), side};
  Block block;
  for (const Access& access : work_.accesses)
    append(block, prefetch_square(next(access.load), row, column, share));
  if (!bypasses_cache())
    append(block, prefetch_square(next(output_.stored({nest_.position})), row, column, share));
  return block;
}

/// While a gather copies one row of a large table, it fetches the row that it will copy next. That
/// reads an index early, which is safe if no condition or other index guards it.
Block CacheHints::next_lookup(const TilePlace& place) const {
  std::vector<Access> lookups = work_.accesses;
  std::erase_if(lookups, [](const Access& access) { return !access.position.reads_data(); });
  if (lookups.size() != 1 || !work_.conditions.empty() || plan_.axes.size() < 2 || !plan_.lane ||
      plan_.row || !plan_.unrolled.empty() ||
      stride_of(lookups[0].position, plan_.lane) != Dim(1) ||
      !outgrows(tensor_of(lookups[0].load), distant))
    return {};
  Rewriter next;
  next.replace(nest_.outer, place.outer);
  for (size_t i = 0; i + 1 < plan_.axes.size(); ++i) {
    const Var& axis = plan_.axes[i].var;
    const bool is_innermost = i + 2 == plan_.axes.size();
    next.replace(axis,
                 is_innermost ? min(place.corner[i] + 1, axis.extent() - 1) : place.corner[i]);
  }
  std::vector<Expr> loads;
  for (const Dim& column : place.columns)
    loads.push_back(substitute(next(lookups[0].load), plan_.lane, column));
  return prefetch_lines(loads, 0);
}

/// A first layer reads short runs from several rows of several planes: more streams than the
/// processor follows. So each tile fetches the lines that are new to the tile below it.
Block CacheHints::next_windows(const TilePlace& place) const {
  const Operands operands(work_, plan_.lane);
  if (!plan_.row || !operands.is_contraction()) return {};
  const Access& inputs = *operands.broadcasts[0];
  const Tensor image = tensor_of(inputs.load);
  const int64_t step = estimate(stride_of(inputs.position, plan_.row).value_or(0));
  const int64_t line = cache_line / size_of(image.dtype());
  Shape taps;
  for (const Var& loop : inputs.loops) taps.push_back(loop.extent());
  if (taps.size() < 2 || !volume(taps).is_constant() || inputs.trips() > max_fetched_taps ||
      step <= 0 || step > line / 2 || inputs.position.reads_data() || !outgrows(image, 1.0 / 8))
    return {};

  Rewriter here;
  here.replace(nest_.outer, place.outer);
  Dim down;
  for (size_t i = 0; const TiledAxis& axis : plan_.axes) {
    here.replace(axis.var, place.corner[i++]);
    if (axis.var != plan_.row && inputs.position.mentions(axis.var))
      down = stride_of(inputs.position, axis.var).value_or(0);
  }
  const Dim corner = here(inputs.position);
  std::vector<Expr> loads;
  const auto lines_with = [&](const Dim& shift) {
    for (int64_t tap = 0; tap < volume(taps).constant(); ++tap) {
      const Dim start = Rewriter().replace(inputs.loops, unflatten(tap, taps))(corner) + shift;
      for (int64_t offset = 0; offset < place.rows * step; offset += line)
        loads.push_back(image.stored({start + offset}));
    }
    return prefetch_lines(loads, 0);
  };
  const ptrdiff_t present = std::ssize(lines_with(0));
  const Block both = lines_with(down);
  return {both.begin() + present, both.end()};
}

void CacheHints::fetch_weights(Block& tile, const TilePlace& place) const {
  if (plan_.prefetching_rows == 0) return;
  const Access& weights = *Operands(work_, plan_.lane).vectors[0];
  Dim first;
  for (size_t i = 0; i < plan_.axes.size(); ++i) {
    const Var& axis = plan_.axes[i].var;
    if (!weights.position.mentions(axis)) first = first * axis.extent() + place.corner[i];
  }
  prefetch_next_panel(tile, static_cast<int64_t>(weights.trips()) * plan_.panel * weights.depth,
                      {first, place.rows, plan_.prefetching_rows});
}

/// For a plain product whose inputs outgrow the cache, and whose weights do not.
void CacheHints::fetch_inputs(Block& tile, const TilePlace& place) const {
  const Operands operands(work_, plan_.lane);
  if (!plan_.row || !operands.is_contraction()) return;
  const Access& inputs = *operands.broadcasts[0];
  const Dim row_elements = static_cast<int64_t>(inputs.trips()) * inputs.depth;
  if (inputs.loops.size() == 1 && stride_of(inputs.position, plan_.row) == row_elements &&
      outgrows(tensor_of(inputs.load), 2) && !outgrows(tensor_of(operands.vectors[0]->load), 0.5))
    prefetch_next_rows(tile, tensor_of(inputs.load), place.rows, row_elements.constant());
}

Block CacheHints::apply(Block tile, const TilePlace& place) const {
  Block block;
  if (nest_.value->has_reduce) {
    fetch_weights(tile, place);
    fetch_inputs(tile, place);
    block = next_outputs(place);
    append(block, next_windows(place));
  } else {
    tile.back().bypasses_cache = bypasses_cache();
    block = next_square(place);
    append(block, next_lookup(place));
  }
  append(block, std::move(tile));
  return block;
}

}  // namespace kpack
