#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// Writes a Procedure, for the ops that cannot say each element on its own: scatters, scans, sorts.
/// Any tensor may be read. Every index must be in range, whatever the data.
class ProcedureBuilder {
 public:
  using Action = std::function<void()>;

  /// A buffer that starts as a copy of `initial`. These come before all others.
  Tensor buffer(const Tensor& initial);
  /// A buffer that starts with arbitrary contents.
  Tensor buffer(DType dtype, Shape shape);
  /// A variable. The Expr reads its value at the time, wherever it is used.
  Expr variable(const Expr& initial);

  /// `target` is a variable or an element of a buffer.
  void set(const Expr& target, const Expr& value);
  void loop(const Dim& begin, const Dim& end, const std::function<void(const Dim&)>& body);
  void loop(const Shape& extents, const std::function<void(const Index&)>& body);
  void branch(const Expr& condition, const Action& body);
  void repeat(const Expr& condition, const Action& body);

  /// The final value of each buffer.
  std::vector<Tensor> finish();

 private:
  Stmts record(const Action& body);

  std::vector<Tensor> initial_;
  std::vector<Tensor> buffers_;
  Stmts stmts_;
};

}  // namespace kpack
