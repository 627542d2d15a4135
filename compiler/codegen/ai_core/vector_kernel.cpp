// A tile spans at most two of a piece's axes, its *row* and its *column*. Every part of the
// expression is computed only along the tile axes that it mentions, and is repeated where it meets
// more. So for
//
//   y[i, j] = x[i, j] / sum(k: x[i, k])
//
// the sum is a tile along i alone, which leaves room for k: it is a linalg.reduce of tiles [i, k].
// A reduction whose result has both axes, as in pooling, adds whole tiles in a loop instead.
//
// The blocks share the tiles out. A reduction is written before any loop that it does not depend
// on, so if rows are long a block takes whole ones, and loops over j itself:
//
//   for own tiles of i:  s = sum(k: x[i, k]);  for all tiles of j:  y[i, j] = x[i, j] / s
//
// Tiles start large, and a piece is written again with smaller ones until they fit the core.
#include "compiler/codegen/ai_core/vector_kernel.h"

#include <algorithm>
#include <cmath>

#include "compiler/codegen/ai_core/tile_writer.h"
#include "compiler/codegen/ai_core/vector_math.h"
#include "compiler/ir/rewrite.h"
#include "packer/support/error.h"

namespace kpack {
namespace {

using Axes = TileWriter::Axes;
using Tile = TileWriter::Tile;

// In elements. A smaller tile than the least is not worth a core of its own.
constexpr int64_t max_tile = 8192;
constexpr int64_t least_shared_tile = 1024;
/// One vector instruction takes this many float32 values.
constexpr int64_t least_shared_row = 64;
/// Tiles are cut at multiples of this, which keeps rows of any type aligned.
constexpr int64_t tile_step = 32;

int64_t extent_of(const Var& var) { return var.extent().constant(); }

/// The size of the fewest tiles of at most `most` that cover an axis, with little overlap.
int64_t fit(const Var& var, int64_t most) {
  const int64_t extent = extent_of(var);
  if (extent <= most) return extent;
  const int64_t step = most >= tile_step ? tile_step : 1;
  const int64_t largest = std::max<int64_t>(most / step * step, 1);
  return round_up(ceil_ratio(extent, ceil_ratio(extent, largest)), step);
}

bool is_contiguous(const Expr& load, const Var& var) {
  return stride_of(position_of(load), var) == Dim(1);
}

/// Whether a tile that spans `added` as well as `others` would take some load that needed one
/// transfer to be read an element at a time.
bool hinders_transfers(const Expr& value, const Var& added, const std::vector<Var>& others) {
  return std::ranges::any_of(find_all(value, Op::load), [&](const Expr& load) {
    if (!load.mentions(added) || is_integer(load.dtype())) return false;
    std::vector<Var> axes = mentioned(others, load);
    const bool was_transferred = transfer_strides(position_of(load), axes).has_value();
    axes.push_back(added);
    return was_transferred && !transfer_strides(position_of(load), axes);
  });
}

/// Whether a reduction's tiles should have its last variable as their inner axis, and `kept` as
/// their outer one: its largest operand lies that way in memory.
bool runs_along_rows(const Expr& reduction, const Var& kept) {
  int64_t lead = 0;
  for (const Expr& load : find_all(reduction, Op::load)) {
    if (!load.mentions(kept) || !load.mentions(reduction->bound.back())) continue;
    const int64_t size = tensor_of(load).size().constant();
    if (is_contiguous(load, reduction->bound.back())) lead += size;
    if (is_contiguous(load, kept)) lead -= size;
  }
  return lead > 0 && !hinders_transfers(reduction, reduction->bound.back(), {kept});
}

/// The longest row of any reduction's tiles that have `axis` as their outer axis.
int64_t widest_reduction(const Expr& value, const Var& axis) {
  int64_t widest = 1;
  for (const Expr& reduction : find_all(value, Op::reduce)) {
    if (reduction.mentions(axis) && runs_along_rows(reduction, axis))
      widest = std::max(widest, round_up(extent_of(reduction->bound.back()), tile_step));
  }
  return widest;
}

/// The axis for a tile's rows, if it should have several: one along which a transposed operand is
/// contiguous, or else the last but one.
Var choose_row(const VectorPiece& piece) {
  if (piece.axes.size() < 2) return {};
  const Var& column = piece.axes.back();
  std::vector<Var> candidates;
  for (const Expr& load : find_all(piece.value, Op::load)) {
    for (const Var& axis : piece.axes) {
      if (axis != column && load.mentions(column) && is_contiguous(load, axis))
        candidates.push_back(axis);
    }
  }
  candidates.push_back(piece.axes[piece.axes.size() - 2]);
  for (const Var& row : candidates) {
    const auto needs_an_axis = [&](const Expr& reduction) {
      return reduction.mentions(row) && reduction.mentions(column) &&
             runs_along_rows(reduction, column);
    };
    if (transfer_strides(piece.position, {row, column}) &&
        !hinders_transfers(piece.value, row, {column}) &&
        std::ranges::none_of(find_all(piece.value, Op::reduce), needs_an_axis))
      return row;
  }
  return {};
}

/// Each axis of a piece, with its size in a tile of at most about `limit` elements.
Axes choose_tile(const VectorPiece& piece, int64_t limit, int cores) {
  Axes axes;
  for (const Var& var : piece.axes) axes.push_back({var, 1});
  if (axes.empty()) return axes;
  TileAxis& column = axes.back();
  const Var row = choose_row(piece);
  const bool transposes =
      row && std::ranges::any_of(find_all(piece.value, Op::load), [&](const Expr& load) {
        return load.mentions(column.var) && is_contiguous(load, row);
      });
  const int64_t rows_wanted =
      transposes ? std::min(extent_of(row), static_cast<int64_t>(std::sqrt(limit))) : 1;
  int64_t most = limit / std::max(rows_wanted, widest_reduction(piece.value, column.var));
  // Where each result takes a whole reduction, even a few of them are work enough for a core.
  if (std::ranges::any_of(find_all(piece.value, Op::reduce),
                          [&](const Expr& reduction) { return reduction.mentions(column.var); })) {
    const int64_t share = volume(extents_of(piece.axes)).constant() / cores;
    most = std::min(most, std::max(share, least_shared_row));
  }
  column.size = fit(column.var, most);
  if (row) {
    const int64_t width =
        std::max(round_up(column.size, tile_step), widest_reduction(piece.value, row));
    std::ranges::find(axes, row, &TileAxis::var)->size = fit(row, limit / width);
  }
  return axes;
}

bool has_floats(const Expr& x) {
  bool found = false;
  visit(x, [&](const Expr& part) { found = found || is_float(part.dtype()); });
  return found;
}

bool is_comparison(const Expr& x) {
  return x.is(Op::equal) || x.is(Op::less) || x.is(Op::less_equal);
}

class PieceWriter {
 public:
  PieceWriter(MlirFunction& out, const AiCore& core, int64_t limit)
      : out_(out),
        scalars_(out),
        tiles_(out, scalars_, core),
        limit_(limit),
        cores_(core.vector_cores) {}

  /// Gives the number of units that the blocks share.
  int64_t write(const VectorPiece& piece, DType dtype) {
    const Axes axes = choose_tile(piece, limit_, cores_);
    std::ranges::copy_if(axes, std::back_inserter(spanned_),
                         [](const TileAxis& axis) { return axis.size > 1; });
    // The store does the last rounding.
    const bool rounds =
        piece.value.is(Op::cast) && is_half(dtype) && is_float(piece.value[0].dtype());
    const Expr value = rounds ? piece.value[0] : piece.value;

    const std::function<void(size_t)> write_from = [&](size_t next) {
      if (next == axes.size()) return tiles_.store(tile_of(value), spanned_, piece.position, dtype);
      if (axes[next].tiles() > 1) write_ready_reductions(value);
      scalars_.for_all_tiles(axes[next], [&] { write_from(next + 1); });
    };
    const size_t shared = count_shared_axes(piece, axes);
    return scalars_.for_own_tiles({axes.begin(), axes.begin() + static_cast<ptrdiff_t>(shared)},
                                  [&] { write_from(shared); });
  }

  int64_t bytes() const { return tiles_.bytes(); }

 private:
  /// How many leading axes the blocks can share out. They would each repeat a reduction that does
  /// not depend on one of those, which is allowed only if it is no more work than a tile's own.
  static size_t count_shared_axes(const VectorPiece& piece, const Axes& axes) {
    std::map<size_t, int64_t> longest;  // By the number of leading axes that a reduction needs.
    for (const Expr& reduction : find_all(piece.value, Op::reduce)) {
      if (!is_outside_reductions(reduction, {piece.axes, {}})) continue;
      size_t needed = axes.size();
      while (needed > 0 && !reduction.mentions(axes[needed - 1].var)) --needed;
      longest[needed] = std::max(longest[needed], volume(extents_of(reduction->bound)).constant());
    }
    const int64_t own_terms = std::max<int64_t>(longest[axes.size()], 1);
    for (const auto& [needed, terms] : longest) {
      if (needed < axes.size() && terms > own_terms * axes.back().size) return needed;
    }
    return axes.size();
  }

  /// Before a loop, writes the reductions that need no variable from inside it.
  void write_ready_reductions(const Expr& value) {
    for (const Expr& reduction : find_all(value, Op::reduce)) {
      if (std::ranges::all_of(reduction->vars.list(),
                              [&](const Var& var) { return scalars_.is_bound(var); }))
        tile_of(reduction);
    }
  }

  Axes axes_of(const Expr& x) const {
    Axes axes = spanned_;
    std::erase_if(axes, [&](const TileAxis& axis) { return !x.mentions(axis.var); });
    return axes;
  }

  Tile tile_of(const Expr& x) {
    if (const auto known = known_.find(x->fingerprint); known != known_.end()) return known->second;
    const Tile tile = write_tile(x, axes_of(x));
    return known_[x->fingerprint] = tile;
  }

  Tile write_tile(const Expr& x, const Axes& axes) {
    if (x.is(Op::literal)) return tiles_.constant(to_double(x.dtype(), x->value));
    if (x.is(Op::load) && !is_integer(x.dtype())) return tiles_.load(x, axes);
    const bool is_logic = x.dtype() == DType::boolean && !axes.empty() && !x->operands.empty() &&
                          x[0].dtype() == DType::boolean;
    if (!is_logic && !is_float(x.dtype()) && !has_floats(x)) return tiles_.integers(x, axes);

    const auto apply = [&](Op op) {
      std::vector<Tile> operands;
      for (const Expr& operand : x->operands) operands.push_back(tile_of(operand));
      return tiles_.apply(op, operands, axes);
    };
    const auto flag = [&](double value) { return literal(DType::float32, value); };
    if (is_comparison(x)) return choose(x, flag(1), flag(0), axes);
    switch (x->op) {
      case Op::reduce: return write_reduction(x, axes);
      case Op::check: return tile_of(x[0]);
      case Op::select:
      case Op::when: return choose(x[0], x[1], x[2], axes);
      case Op::bit_and: return apply(Op::minimum);
      case Op::bit_or: return apply(Op::maximum);
      case Op::bit_xor: return tiles_.apply(Op::abs, {apply(Op::subtract)}, axes);
      case Op::cast:
        if (x.dtype() == DType::boolean)
          return choose(equal(cast(DType::float32, x[0]), 0), flag(0), flag(1), axes);
        return is_half(x.dtype()) ? tiles_.rounded_to_half(tile_of(x[0])) : tile_of(x[0]);
      default: return apply(x->op);
    }
  }

  /// Both sides are computed, which is safe since no load leaves its tensor.
  Tile choose(const Expr& condition, const Expr& then, const Expr& otherwise, const Axes& axes) {
    const bool is_direct = is_comparison(condition) && !is_integer(condition[0].dtype());
    const Tile a = is_direct ? tile_of(condition[0]) : tiles_.constant(0);
    const Tile b = tile_of(is_direct ? condition[1] : condition);
    const Tile first = tile_of(then);
    return tiles_.choose(is_direct ? condition->op : Op::less, a, b, first, tile_of(otherwise),
                         axes);
  }

  /// If the tile holds whole rows, a reduction along them can share its loads and its terms.
  std::optional<Tile> reduce_whole_rows(const Expr& x, const Axes& kept) {
    if (spanned_.empty() || x->bound.size() != 1 || kept.size() > 1) return std::nullopt;
    const TileAxis column = spanned_.back();
    const Var& var = x->bound[0];
    if (x.mentions(column.var) || !scalars_.is_bound(column.var) || column.tiles() > 1 ||
        column.extent() != extent_of(var) || (!kept.empty() && !runs_along_rows(x, kept[0].var)))
      return std::nullopt;
    Axes axes = kept;
    axes.push_back(column);
    return tiles_.reduce(x->combiner, tile_of(substitute(x[0], var, column.var)), axes, column.var);
  }

  Tile write_reduction(const Expr& x, const Axes& kept) {
    if (const std::optional<Tile> tile = reduce_whole_rows(x, kept)) return *tile;
    const Tile identity = tile_of(identity_of(x->combiner, DType::float32));
    return accumulate(x, 0, tiles_.spread(identity, kept), kept);
  }

  /// Combines `sum` with the terms of a reduction, whose variables before `next` are bound.
  Tile accumulate(const Expr& x, size_t next, MlirFunction::Value sum, const Axes& kept) {
    const Var& var = x->bound[next];
    const bool is_last = next + 1 == x->bound.size();
    const bool is_spanned =
        is_last &&
        (kept.empty() || (kept.size() == 1 && !hinders_transfers(x, var, {kept[0].var})));
    const bool is_inner = kept.empty() || (is_spanned && runs_along_rows(x, kept[0].var));
    const int64_t across = kept.empty() ? 1 : round_up(kept[0].size, is_inner ? 1 : tile_step);
    const int64_t size = is_spanned ? fit(var, limit_ / across) : 1;

    // Terms may not be taken twice, so what is left at the end gets a shorter tile.
    const auto add_terms = [&](const std::string& start, int64_t count, const std::string& before) {
      const FingerprintMap<Tile> known_outside = known_;
      const Axes spanned_outside = spanned_;
      scalars_.bind(var, start);
      Axes axes = kept;
      if (count > 1) {
        axes.insert(is_inner ? axes.end() : axes.begin(), {var, count});
        spanned_.insert(is_inner ? spanned_.end() : spanned_.begin(), {var, count});
      }
      Tile after;
      if (is_last) {
        const Tile terms =
            count > 1 ? tiles_.reduce(x->combiner, tile_of(x[0]), axes, var) : tile_of(x[0]);
        after = tiles_.apply(x->combiner, {{before, kept}, terms}, kept);
      } else {
        after = accumulate(x, next + 1, {before, sum.type}, kept);
      }
      scalars_.unbind(var);
      spanned_ = spanned_outside;
      known_ = known_outside;
      return after.name;
    };
    write_ready_reductions(x[0]);
    const int64_t whole = extent_of(var) / size;
    sum.name = out_.fold(whole, sum, [&](const std::string& trip, const std::string& before) {
      return add_terms(scalars_.apply("muli", trip, out_.integer(size)), size, before);
    });
    if (const int64_t rest = extent_of(var) - whole * size; rest > 0)
      sum.name = add_terms(out_.integer(whole * size), rest, sum.name);
    return {sum.name, kept};
  }

  MlirFunction& out_;
  ScalarWriter scalars_;
  TileWriter tiles_;
  int64_t limit_;
  int cores_;
  Axes spanned_;  ///< The axes that tiles now have, outermost first.
  FingerprintMap<Tile> known_;
};

/// Small enough tiles that every core gets one, if the piece has work for them all.
int64_t first_limit(const VectorPiece& piece, const AiCore& core) {
  double work = likely(volume(extents_of(piece.axes)));
  for (const Expr& reduction : find_all(piece.value, Op::reduce)) {
    work = std::max(work, likely(volume(extents_of(reduction->vars.list()))) *
                              likely(volume(extents_of(reduction->bound))));
  }
  int64_t limit = max_tile;
  while (limit > least_shared_tile && likely(Dim(limit * core.vector_cores)) > work) limit /= 2;
  return limit;
}

}  // namespace

AiCoreKernel write_vector_kernel(const std::vector<VectorPiece>& pieces, DType dtype,
                                 const Accelerator& chip) {
  const AiCore& core = chip.core.value();
  MlirFunction function(dtype);
  int64_t units = 1;
  for (VectorPiece piece : pieces) {
    piece.value = in_vector_operations(piece.value);
    for (int64_t limit = first_limit(piece, core);; limit /= 2) {
      if (limit == 0) throw Error("it is too long for a vector core's buffer");
      MlirFunction trial = function;
      PieceWriter writer(trial, core, limit);
      const int64_t count = writer.write(piece, dtype);
      if (writer.bytes() > core.unified_buffer_bytes) continue;
      function = std::move(trial);
      units = std::max(units, count);
      break;
    }
  }
  return function.finish("vector", std::min<int64_t>(units, core.vector_cores), chip.platform.soc);
}

}  // namespace kpack
