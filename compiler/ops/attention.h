// What ONNX's attention ops and ONNX Runtime's have in common.
#pragma once

#include "compiler/ops/library.h"

namespace kpack {

/// [batch, sequence, heads * size] as [batch, heads, sequence, size], and back.
Tensor split_heads(const Tensor& x, int64_t heads);
Tensor join_heads(const Tensor& x);

/// Scaled dot-product attention. Every tensor is [batch, head, position, feature], and an index
/// into the scores is [batch, head, query, key]. Several query heads may share a key and value
/// head.
struct Attention {
  /// The stages from the scores to the result.
  struct Stages {
    Tensor scaled;
    Tensor capped;
    Tensor masked;
    Tensor weights;
    Tensor result;
  };
  Stages run() const;

  Tensor queries;
  Tensor keys;
  Tensor values;
  std::optional<double> scale;          ///< By default, one over the root of the head size.
  double softcap = 0;                   ///< If positive, tanh keeps the scores within this.
  DType softmax_type = DType::float32;  ///< The least precise type that it may have.

  /// Added to a score, if set. It is negative infinity where a query must not see a key.
  std::function<Expr(const Index&)> bias;
  /// Set if the bias may shut out all keys: the heads that it tells apart, either 1 or all. Such a
  /// query then gives zeros.
  std::optional<Dim> guarded_heads;
};

/// Turns pairs of the first features of each head by an angle. `cosine` and `sine` are [batch,
/// position, pair]. A pair is two neighbours if `interleaved`, or else one from each half.
Tensor rotate_pairs(const Tensor& x, const Tensor& cosine, const Tensor& sine, bool interleaved);

}  // namespace kpack
