// Sees through the ops that turn stored bytes into wider values.
#pragma once

#include "compiler/ir/rewrite.h"

namespace kpack {

/// An int32 or float32 that is `(stored - zero) * scale`.
struct Quantised {
  static std::optional<Quantised> match(const Expr& value, const Uses& uses);

  Expr stored;                           ///< A load of an int8 or uint8.
  Expr zero = literal(DType::int32, 0);  ///< In the range of `stored`.
  Expr scale = literal(DType::float32, 1);
  Expr outermost = stored;  ///< The load in the value itself, which leads to `stored`.
  bool is_private = false;  ///< A kernel makes the bytes, and nothing else reads them.
};

/// Copies of quantised tensors in other integer types. Fusion moves each into its producer.
class NarrowCopies {
 public:
  /// A load of `x.stored - offset`, as a `type`.
  Expr of(const Quantised& x, DType type, const Expr& offset);

 private:
  FingerprintMap<Tensor> copies_;
};

}  // namespace kpack
