#include "compiler/passes/budget/pieces.h"

namespace kpack {
namespace {

constexpr DType word = DType::int32;
constexpr int words_per_piece = piece_bytes / 4;

}  // namespace

Tensor words_for(int64_t bytes) {
  return make_tensor(word, {ceil_ratio(bytes, piece_bytes) * words_per_piece}, Output{});
}

Stmts move_piece(const Tensor& to, const Dim& to_piece, const Tensor& from, const Dim& from_piece,
                 const Target& target) {
  const auto move = [&](const Dim& i) {
    return write({{to.stored({to_piece * words_per_piece + i}),
                   from.stored({from_piece * words_per_piece + i})}});
  };
  if (target.vector_bytes >= piece_bytes)
    return {move(Var::index(words_per_piece, words_per_piece))};
  Stmts stmts;
  for (int i = 0; i < words_per_piece; ++i) stmts.push_back(move(i));
  return stmts;
}

}  // namespace kpack
