#pragma once

#include "compiler/passes/analysis/nest.h"
#include "compiler/targets/target.h"

namespace kpack {

/// If the nest sums products of narrow inputs and int8 weights, takes them several at a time, as
/// the target's dot-product instruction does. Gives the nest's new value.
Expr use_dots(const Nest& nest, const Target& target);

/// The axis along which a dot's weights vary and its inputs do not, if there is one.
Var channel_of(const Nest& nest, const Expr& inputs, const Expr& weights);

}  // namespace kpack
