#pragma once

#include <span>

#include "compiler/ir/stmt.h"
#include "compiler/targets/target.h"

namespace kpack {

/// How many values of a tile are worked on together. More would not fit the registers.
inline constexpr size_t interleaved_values = 4;

/// An inline math function is a long chain of dependent instructions, and a processor looks ahead
/// over only two or three. If the values have any, this gives their parts in an order that takes a
/// step of each in turn.
std::vector<Expr> interleave(std::span<const Assignment> assignments, const Target& target);

}  // namespace kpack
