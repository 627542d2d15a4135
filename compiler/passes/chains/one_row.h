#pragma once

#include "compiler/passes/chains/version.h"

namespace kpack {

/// A product's schedule is made for many rows, but a decoder's step has only one. If symbolic dims
/// allow both, this gives a second version, for when they are 1. It reads the same packed weights,
/// copies no other operand, and shares its work out between threads by the time that one row takes.
std::optional<Version> version_for_one_row(const Version& general, const Target& target,
                                           StoredForms& forms);

}  // namespace kpack
