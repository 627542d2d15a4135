// A group is some steps in a row that run together in one loop. On each trip, each of these stages
// makes its next band, if a reader wants it and its operands are there. A result that only the
// group reads then needs just a line buffer, which holds the rows that are still to be read.
#pragma once

#include "compiler/passes/budget/bands.h"
#include "compiler/passes/budget/pieces.h"

namespace kpack {

/// A line buffer makes room by moving down the rows that it keeps.
struct Line {
  int64_t offset = 0;  ///< Within the group's one buffer.
  int64_t bytes = 0;
  std::vector<int64_t> bases;  ///< On each trip, which byte of the result lies at its start.
  std::vector<int64_t> kept;   ///< How many bytes move down before each trip.
};

/// What a group does on each trip, and the memory that it takes.
struct Timetable {
  /// For the steps from `first` on, with `bands` for each.
  Timetable(const Steps& steps, size_t first, std::vector<const Bands*> bands);

  size_t trips() const { return progress[0].size() - 1; }

  std::span<const Step> stages;
  std::vector<const Bands*> bands;
  /// For each stage, how many bands it has made before each trip, and after the last.
  std::vector<std::vector<int64_t>> progress;
  std::vector<std::optional<Line>> lines;  ///< For each stage, unless its result is stored whole.
  int64_t line_bytes = 0;
  std::optional<Overlap> overlap;  ///< Of a whole result with an operand that is used up.
  int64_t peak_bytes = 0;          ///< Of all that is alive meanwhile.
};

}  // namespace kpack
