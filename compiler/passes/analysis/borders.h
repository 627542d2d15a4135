// Where along a loop a condition holds. A window of three taps, padded by one, reads input
// `i + tap - 1` if that is at least 0. For tap 0 the border is at i = 1, and for the others it is
// before the start. So from i = 1 on, the condition holds whatever the tap.
#pragma once

#include "compiler/ir/dim.h"

namespace kpack {

/// The condition `stride * var + rest >= 0`.
struct Border {
  /// Absent unless the condition varies along `var` at a constant rate.
  static std::optional<Border> of(const Dim& at_least_zero, const Var& var);

  /// The first step past the border. From there on the condition holds if `stride` is positive, and
  /// otherwise fails.
  Dim place() const { return stride > 0 ? ceil_divide(-rest, stride) : rest / -stride + 1; }
  /// Where it lies when the other loops are at their least favourable steps.
  std::optional<Border> at_worst() const;

  int64_t stride;
  Dim rest;
};

/// Steps [begin, end) of a loop.
struct Span {
  /// Keeps the steps at which the border's condition holds.
  void limit(const Border& border);

  Dim begin;
  Dim end;
};

}  // namespace kpack
