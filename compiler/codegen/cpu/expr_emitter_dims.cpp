// The part of ExprEmitter that does arithmetic on indices.
#include <algorithm>

#include "compiler/codegen/cpu/expr_emitter.h"

namespace kpack {

using llvm::Value;

Value* ExprEmitter::emit_division(const Atom& atom) {
  const auto operation = [&](Op op, Value* a, Value* b) {
    return arithmetic_.binary(op, DType::int64, a, b);
  };
  Value* a = emit_exactly(atom.left);
  Value* b = emit_exactly(atom.right);
  const int lanes = std::max(Arithmetic::lanes_of(a), Arithmetic::lanes_of(b));
  const bool narrow =
      target_.pointer_bits == 32
          ? fits_int32(atom.left) && fits_int32(atom.right)
          : std::max({-atom.left.range().low, atom.left.range().high, -atom.right.range().low,
                      atom.right.range().high}) <= INT32_MAX;
  llvm::Type* type = arithmetic_.type_of(narrow ? DType::int32 : DType::int64, lanes);
  a = ir_.CreateSExtOrTrunc(arithmetic_.splat(a, lanes), type);
  b = ir_.CreateSExtOrTrunc(arithmetic_.splat(b, lanes), type);
  // Even a divisor that is proved positive may not be in an unused lane, or where LLVM hoists it.
  Value* divisor = operation(Op::maximum, b, llvm::ConstantInt::get(type, 1));
  // floor(a / b) is ~(~a / b) for a negative a.
  Value* zero = llvm::Constant::getNullValue(type);
  Value* sign = proves(atom.left) ? zero : ir_.CreateAShr(a, type->getScalarSizeInBits() - 1);
  Value* quotient = ir_.CreateXor(ir_.CreateUDiv(ir_.CreateXor(a, sign), divisor), sign);
  return atom.right.range().low > 0 ? quotient
                                    : ir_.CreateSelect(ir_.CreateICmpSGT(b, zero), quotient, zero);
}

Value* ExprEmitter::emit(const Atom& atom) {
  if (atom.lanes > 1) return ir_.CreateStepVector(arithmetic_.type_of(DType::int32, atom.lanes));
  if (atom.is_var()) return vars_.at(&atom);
  if (atom.value) return emit(Expr(atom.value));
  return cached(atom.fingerprint, [&] {
    if (atom.kind == Atom::Kind::divide) return emit_division(atom);
    Value* a = emit_exactly(atom.left);
    Value* b = emit_exactly(atom.right);
    const unsigned bits =
        std::max(a->getType()->getScalarSizeInBits(), b->getType()->getScalarSizeInBits());
    a = ir_.CreateSExt(a, a->getType()->getWithNewBitWidth(bits));
    b = ir_.CreateSExt(b, b->getType()->getWithNewBitWidth(bits));
    return arithmetic_.binary(atom.kind == Atom::Kind::minimum ? Op::minimum : Op::maximum,
                              DType::int64, a, b);
  });
}

Value* ExprEmitter::emit(const Dim& dim) { return emit_sum(dim, target_.pointer_bits == 32); }

Value* ExprEmitter::emit_exactly(const Dim& dim) {
  return emit_sum(dim, target_.pointer_bits == 32 && fits_int32(dim));
}

/// Terms go from the outer loop's to the inner's, so each partial sum can leave the loops within.
Value* ExprEmitter::emit_sum(const Dim& dim, bool suits_int32) {
  const bool narrow = suits_int32 || (lane_of(dim.vars()) && dim.range().low > INT32_MIN / 2 &&
                                      dim.range().high < INT32_MAX / 2);
  const DType type = narrow ? DType::int32 : DType::int64;
  const auto number = [&](int64_t value) {
    return arithmetic_.constant(type, scalar_of(type, value));
  };
  Value* sum = nullptr;
  for (const Term& term : dim.terms()) {
    Value* product = term.coefficient == 1 ? nullptr : number(term.coefficient);
    for (const AtomRef& atom : term.factors) {
      Value* factor = emit(*atom);
      factor =
          ir_.CreateSExtOrTrunc(factor, arithmetic_.type_of(type, Arithmetic::lanes_of(factor)));
      product =
          product == nullptr ? factor : arithmetic_.binary(Op::multiply, type, factor, product);
    }
    sum = sum == nullptr ? product : arithmetic_.binary(Op::add, type, sum, product);
  }
  if (sum == nullptr) return number(dim.constant());
  return dim.constant() == 0 ? sum : arithmetic_.binary(Op::add, type, sum, number(dim.constant()));
}

}  // namespace kpack
