#pragma once

#include "compiler/passes/budget/timetable.h"

namespace kpack {

/// Steps [first, first + count), either as a loop or, with no `bands`, one step as it is.
struct Group {
  size_t first = 0;
  size_t count = 1;
  int64_t bands = 0;  ///< How many each stage is asked to have.
  int64_t peak_bytes = 0;
  int64_t cost = 0;  ///< The instructions that it adds to a run, roughly.
};

/// A way to run all the steps.
struct Grouping {
  std::vector<Group> loops;  ///< In order.
  int64_t peak_bytes = 0;    ///< The arena may need more, since gaps open between its buffers.
  int64_t cost = 0;
};

/// Weighs every way to put neighbouring steps in a loop.
class GroupChooser {
 public:
  explicit GroupChooser(const Steps& steps);

  /// The cheapest that never has more alive, if there is one.
  std::optional<Grouping> cheapest_within(int64_t bytes) const;
  /// The fewest bytes for which there is one.
  int64_t least_bytes() const;

  Timetable timetable_of(const Group& group) const;

 private:
  void add_loops_from(size_t first);

  const Steps& steps_;
  std::vector<std::map<int64_t, Bands>> bands_;  ///< By step, and by how many were asked for.
  std::vector<Group> groups_;                    ///< In the order of their first steps.
};

}  // namespace kpack
