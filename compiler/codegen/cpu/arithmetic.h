#pragma once

#include <llvm/IR/IRBuilder.h>

#include "compiler/ir/expr.h"

namespace kpack {

/// Single operations in LLVM IR, on scalars and vectors alike. None can trap or give poison.
/// A bool is an i1, and a 16-bit float an i16.
class Arithmetic {
 public:
  explicit Arithmetic(llvm::IRBuilder<>& builder) : ir_(builder) {}

  llvm::Type* type_of(DType type, int lanes = 1) const;
  /// As it lies in memory, where a bool is a byte.
  llvm::Type* stored_type_of(DType type, int lanes = 1) const;
  static int lanes_of(const llvm::Value* value);

  llvm::Value* constant(DType type, Scalar value) const;
  /// Widens a scalar; a vector stays as it is.
  llvm::Value* splat(llvm::Value* value, int lanes) const;

  llvm::Value* cast(DType from, DType to, llvm::Value* x) const;
  llvm::Value* bitcast(DType to, llvm::Value* x) const;
  llvm::Value* unary(Op op, DType type, llvm::Value* x) const;
  llvm::Value* binary(Op op, DType type, llvm::Value* a, llvm::Value* b) const;
  llvm::Value* fma(llvm::Value* a, llvm::Value* b, llvm::Value* c) const;
  llvm::Value* across(Op combiner, DType type, llvm::Value* vector) const;

 private:
  llvm::Value* saturate(DType to, llvm::Value* x) const;
  llvm::Value* real_binary(Op op, llvm::Value* a, llvm::Value* b) const;
  llvm::Value* real_extremum(Op op, llvm::Value* a, llvm::Value* b) const;

  llvm::Value* integer_binary(Op op, bool is_signed, llvm::Value* a, llvm::Value* b) const;
  llvm::Value* fixed_point(Op op, llvm::Value* a, llvm::Value* b) const;
  llvm::Value* integer_division(Op op, bool is_signed, llvm::Value* a, llvm::Value* b) const;

  llvm::IRBuilder<>& ir_;
};

}  // namespace kpack
