#pragma once

#include "compiler/passes/chains/schedule_kernels.h"
#include "compiler/passes/plan/lifetimes.h"

namespace kpack {

/// A task, after those that copy its operands only so that it runs faster.
struct Step {
  size_t phase = 0;
  size_t begin = 0;  ///< Its tasks, within the phase.
  size_t end = 0;
  size_t first = 0;  ///< The same as positions, as in `Life`.
  size_t last = 0;
  std::vector<size_t> reads;  ///< Whole buffers, without the copies.
  std::vector<size_t> writes;
  int64_t copy_bytes = 0;
  int64_t alive_bytes = 0;     ///< Of all the buffers that are alive while it runs.
  int64_t replaced_bytes = 0;  ///< Of an operand that it can write over.
  bool can_move = false;       ///< Only its operands and its readers decide where it may run.

  // Only if it could make its one result a band at a time.
  Tensor result;                      ///< A Compute of a fixed size.
  std::map<Tensor, size_t> operands;  ///< The buffer of each that is no constant.
  int64_t operations = 0;
};

/// A plan of one stream, as a search for less memory sees it.
class Steps {
 public:
  /// It moves each copy to just before the task that reads it.
  Steps(Plan plan, const Schedules& schedules);

  const Plan& plan() const { return plan_; }
  const std::vector<Step>& all() const { return steps_; }
  const Life& life(size_t buffer) const { return lives_[buffer]; }
  /// 0 for a buffer outside the arena.
  int64_t bytes(size_t buffer) const { return bytes_[buffer]; }
  /// Whether it is in the arena, has no parts, and is written once for each time that it is used.
  bool is_plain(size_t buffer) const {
    return bytes(buffer) > 0 && writers_[buffer] == 1 && !life(buffer).outlasts_trip;
  }

  /// The plan with its steps in another order, each in its own phase.
  Plan in_order(const std::vector<size_t>& order) const;

 private:
  void add_steps(size_t phase, size_t position, const std::map<Tensor, Tensor>& computes);
  void measure(Step& step) const;

  Plan plan_;
  std::vector<Step> steps_;
  std::vector<Life> lives_;
  std::vector<int64_t> bytes_;
  std::vector<int> writers_;
};

}  // namespace kpack
