// Moves within the arena go in pieces of a few words, whatever the type of the tensor.
#pragma once

#include "compiler/ir/tensor.h"
#include "compiler/targets/target.h"

namespace kpack {

inline constexpr int64_t piece_bytes = 16;

/// A kernel's parameter for a buffer of so many bytes.
Tensor words_for(int64_t bytes);

Stmts move_piece(const Tensor& to, const Dim& to_piece, const Tensor& from, const Dim& from_piece,
                 const Target& target);

}  // namespace kpack
