#pragma once

#include "compiler/passes/analysis/accesses.h"
#include "compiler/targets/target.h"

namespace kpack {

/// `count` tiles of one size, side by side along an axis.
struct Run {
  Dim start;
  Dim count;
  int64_t size = 1;
  Dim used = 1;                            ///< Less than `size` in a tail whose length is symbolic.
  bool interior = false;                   ///< No window of these tiles reaches into the padding.
  std::optional<Dim> most = std::nullopt;  ///< A limit on `count` that its form does not show.
};

struct TiledAxis {
  Var var;
  std::vector<Run> runs;
  int64_t chunk = 0;  ///< Tiles in one unit of work; 0 for all of them.

  Dim tiles() const;
};

/// How a nest is cut into register tiles, and those grouped into units of work.
///
/// A tile is some rows by some vectors, and all its sums stay in registers. Units are numbered
/// row-major over the chunks of `axes`, and a block takes a range of them. So chunks decide both
/// what threads share out and what stays in cache.
struct Schedule {
  std::vector<TiledAxis> axes;  ///< Outermost first.
  Var row;                      ///< May be absent.
  Var lane;                     ///< If absent, reductions are vectorised along their own loops.
  int lanes = 1;
  int64_t rows = 1;           ///< In a whole tile.
  int64_t panel = 1;          ///< Elements of the lane axis in a whole tile.
  std::vector<Var> unrolled;  ///< Short axes that a tile spans whole, to share its loads.
  /// Rows that read one panel of weights in turn, and can meanwhile fetch the next; or 0.
  Dim prefetching_rows;
  int64_t square_side = 0;  ///< Of a unit, in a large transpose.
  /// Conditions that hold throughout an interior run.
  std::vector<Dim> border_conditions;
  Dim operations;
  Dim cycles;  ///< A guess at the time of the whole nest.

  /// How many each axis has.
  Shape chunks() const;
};

/// Chooses from the nest's shapes and strides and the target's description alone.
Schedule schedule(const Nest& nest, const Workload& work, const Target& target);

/// A kernel shorter than this is not worth sharing with another thread.
inline constexpr int64_t least_shared_cycles = 6'000;
/// A longer one is cut into blocks of about this length.
inline constexpr int64_t cycles_per_block = 12'000;

}  // namespace kpack
