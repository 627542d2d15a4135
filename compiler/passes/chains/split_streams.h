#pragma once

#include "compiler/passes/chains/schedule_kernels.h"

namespace kpack {

/// A product with one row reads each weight once, so it goes as fast as memory delivers them. A
/// core gets about half as much again from several long streams as from one. This cuts such a
/// product's columns into a few ranges, and has each tile take a panel from every range.
Schedules split_streams(Schedules schedules, const Target& target);

}  // namespace kpack
