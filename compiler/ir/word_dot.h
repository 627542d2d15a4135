// A *word dot* is a `dot` whose weights are not loaded as bytes. They are the four bytes of a
// uint32, each an unsigned code that a mask has left there.
#pragma once

#include "compiler/ir/expr.h"

namespace kpack {

inline constexpr int64_t word_dot_depth = 4;

/// `inputs` is a load of int8. `mask` is applied to each byte of `word`.
inline Expr word_dot(const Expr& inputs, const Expr& word, int64_t mask) {
  return dot(inputs, word & (mask * 0x01010101), word_dot_depth);
}

inline bool is_word_dot(const Expr& x) {
  return x.defined() && x.is(Op::dot) && x[1].dtype() == DType::uint32;
}

inline int64_t largest_code(const Expr& word_dot) { return word_dot[1][1]->value.integer & 0xff; }

/// Whether it is a word dot, or a sum that begins with one.
inline bool adds_word_dots(const Expr& x) {
  return is_word_dot(x) || (x.is(Op::add) && x.dtype() == DType::int32 && adds_word_dots(x[0]));
}

}  // namespace kpack
