// The operations of scalar.h on many values at once, with the same results. They look at the op and
// the type once for all the values, which is most of the evaluator's speed.
#pragma once

#include <span>

#include "compiler/ir/array.h"

namespace kpack {

/// The elements at `positions`, or 0 where `active` is 0. The others must be in range.
void read_column(const Array& array, const Scalar* positions, const Scalar* active,
                 std::span<Scalar> results);

/// Stores `values` side by side, from the position `first`.
void write_column(const Array& array, int64_t first, std::span<const Scalar> values);

void convert_column(Op cast_or_bitcast, DType from, DType to, const Scalar* values,
                    std::span<Scalar> results);

/// `results` may be `a` or `b`.
void apply_column(Op op, DType type, const Scalar* a, const Scalar* b, std::span<Scalar> results);

}  // namespace kpack
