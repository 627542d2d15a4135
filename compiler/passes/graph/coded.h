#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// An element of a float constant as a file stores it: `(code - zero) * scale + offset`. Each
/// element has a narrow code of its own, and many share the three parameters.
struct Coded {
  /// In terms of the arrays behind `tensor`, at the point that its own axes give.
  static std::optional<Coded> match(const Tensor& tensor);

  /// What the code counts for before the parameters apply.
  Expr level() const;
  Expr value() const;

  Expr code;          ///< An integer, or a 16-bit float.
  Tensor table = {};  ///< If there is one, the code picks its level from it.
  Expr zero = literal(DType::float32, 0);
  Expr scale = literal(DType::float32, 1);
  Expr offset = literal(DType::float32, 0);
};

/// The length of the aligned blocks along `axis` within which `x` does not change.
int64_t block_length(const Expr& x, const Var& axis);

}  // namespace kpack
