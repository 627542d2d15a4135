#pragma once

#include "compiler/ir/stmt.h"
#include "compiler/passes/schedule/choose_schedule.h"

namespace kpack {

/// A copy on the stack of the panel of weights that the present tiles read, so that each weight
/// comes from flash only once. The nest's outermost loop must be over its panels.
class StagedPanel {
 public:
  StagedPanel(const ScheduledNest& scheduled, const Target& target);

  /// Of the panel that starts at this channel.
  Stmts copy(const Dim& channel) const;
  /// `value`, with its weights read from the copy.
  Expr reading_copy(const Expr& value) const;

 private:
  Var lane_;
  int64_t channels_;  ///< In a panel.
  int lanes_;
  Tensor weights_;
  Tensor copy_;
};

}  // namespace kpack
