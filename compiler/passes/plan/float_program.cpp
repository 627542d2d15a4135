// A float is two integers here, and is worth `mantissa * 2^exponent`. Each operation first finds
// its result exactly, or to a few spare bits and one that says whether anything was left over. That
// is then rounded to 24 bits. The program has no jumps, so a choice is a multiplication by 0 or 1.
#include "compiler/passes/plan/float_program.h"

#include <cmath>

namespace kpack {
namespace {

using schema::Opcode;

constexpr int mantissa_bits = 24;
/// Far more than a correct rounding needs, and few enough that nothing overflows.
constexpr int spare_bits = 30;
/// Below that of any other number, so that zero never decides where a sum's bits lie.
constexpr int exponent_of_zero = -1000;

/// An integer of the program, with the usual operators.
class Integer {
 public:
  Integer(int64_t constant) : value_{{constant, constant}} {}
  Integer(DimProgram::Value value, DimProgram* program) : value_(value), program_(program) {}

  const DimProgram::Value& value() const { return value_; }

  friend Integer operator+(const Integer& a, const Integer& b) { return a.with(Opcode::add, b); }
  friend Integer operator*(const Integer& a, const Integer& b) {
    return a.with(Opcode::multiply, b);
  }
  friend Integer operator/(const Integer& a, const Integer& b) { return a.with(Opcode::divide, b); }
  friend Integer operator-(const Integer& a) { return a * -1; }
  friend Integer operator-(const Integer& a, const Integer& b) { return a + -b; }
  friend Integer min(const Integer& a, const Integer& b) { return a.with(Opcode::minimum, b); }
  friend Integer max(const Integer& a, const Integer& b) { return a.with(Opcode::maximum, b); }

 private:
  /// Two constants fold, and leave nothing in the program that they are given to.
  Integer with(Opcode opcode, const Integer& other) const {
    DimProgram* program = program_ != nullptr ? program_ : other.program_;
    if (program == nullptr) return {DimProgram({}).combine(opcode, value_, other.value_), nullptr};
    return {program->combine(opcode, value_, other.value_), program};
  }

  DimProgram::Value value_;
  DimProgram* program_ = nullptr;
};

Integer pick(const Integer& condition, const Integer& a, const Integer& b) {
  return b + condition * (a - b);
}

Integer magnitude(const Integer& n) { return max(n, -n); }

/// 2^n, or 1 if n is negative.
Integer power_of_two(Integer n) {
  Integer power = 1;
  n = max(n, 0);
  for (int step = 32; step > 0; step /= 2) {
    const Integer takes = min(n / step, 1);
    power = power * pick(takes, int64_t{1} << step, 1);
    n = n - takes * step;
  }
  return power;
}

Integer bit_count(Integer n) {
  Integer count = 0;
  for (int step = 32; step > 0; step /= 2) {
    const Integer takes = min(n / (int64_t{1} << step), 1);
    n = n / pick(takes, int64_t{1} << step, 1);
    count = count + takes * step;
  }
  return count + n;
}

/// `n / unit`, with ties going to the even side.
Integer nearest(const Integer& n, const Integer& unit) {
  const Integer doubled = n * 2 + unit;
  const Integer upward = doubled / (unit * 2);
  const Integer is_tie = 1 - min(doubled - upward * unit * 2, 1);
  return upward - is_tie * (upward - upward / 2 * 2);
}

struct Float {
  Integer mantissa;
  Integer exponent;

  static Float rounded(const Integer& n, const Integer& exponent) {
    const Integer excess = bit_count(magnitude(n)) - mantissa_bits;
    return {nearest(n * power_of_two(-excess), power_of_two(excess)),
            pick(min(magnitude(n), 1), exponent + excess, exponent_of_zero)};
  }

  /// In units of `2^base`. A number that is far below those only has to stay small.
  Integer over(const Integer& base) const { return mantissa * power_of_two(exponent - base); }

  Integer whole(Op rounding) const {
    constexpr int most_shift = 62 - mantissa_bits;
    const Integer n = mantissa * power_of_two(min(exponent, most_shift - 1));
    const Integer unit = power_of_two(min(-exponent, most_shift));
    if (rounding == Op::round) return nearest(n, unit);
    if (rounding == Op::floor) return n / unit;
    return rounding == Op::ceil ? -(-n / unit) : max(n, 0) / unit - max(-n, 0) / unit;
  }
};

Float quotient(const Float& a, const Float& b) {
  const Integer dividend = a.mantissa * min(max(b.mantissa, -1), 1) * (int64_t{1} << spare_bits);
  const Integer divisor = magnitude(b.mantissa);
  const Integer whole = dividend / divisor;
  return Float::rounded(whole * 2 + min(dividend - whole * divisor, 1),
                        a.exponent - b.exponent - spare_bits - 1);
}

Float root(const Float& a) {
  constexpr int newton_steps =
      7;  // Enough from a first guess that is at most three times too high.
  const Integer is_odd = a.exponent - a.exponent / 2 * 2;
  const Integer square = max(a.mantissa, 0) * (is_odd + 1) * (int64_t{1} << spare_bits);
  Integer whole = min(square, 1) * (int64_t{1} << (mantissa_bits + spare_bits + 2) / 2);
  for (int i = 0; i < newton_steps; ++i) whole = min(whole, (whole + square / whole) / 2);
  return Float::rounded(whole * 2 + min(square - whole * whole, 1),
                        (a.exponent - is_odd - spare_bits) / 2 - 1);
}

Float float_of(const Expr& x, DimProgram& program) {
  if (x.is(Op::literal)) {
    int exponent = 0;
    const auto mantissa =
        std::llround(std::ldexp(std::frexp(x->value.real, &exponent), mantissa_bits));
    return {mantissa, mantissa != 0 ? exponent - mantissa_bits : exponent_of_zero};
  }
  if (x.is(Op::cast)) return Float::rounded({program.value_of(to_dim(x[0])), &program}, 0);
  const Float a = float_of(x[0], program);
  if (x.is(Op::negate)) return {-a.mantissa, a.exponent};
  if (x.is(Op::abs)) return {magnitude(a.mantissa), a.exponent};
  if (x.is(Op::sqrt)) return root(a);
  if (x->operands.size() == 1) return Float::rounded(a.whole(x->op), 0);

  const Float b = float_of(x[1], program);
  if (x.is(Op::multiply)) return Float::rounded(a.mantissa * b.mantissa, a.exponent + b.exponent);
  if (x.is(Op::divide)) return quotient(a, b);
  const Integer base = max(a.exponent, b.exponent) - spare_bits;
  if (x.is(Op::add)) return Float::rounded(a.over(base) + b.over(base), base);
  const Integer difference = a.over(base) - b.over(base);
  if (x.is(Op::subtract)) return Float::rounded(difference, base);
  const Integer takes_a = min(max(x.is(Op::maximum) ? difference : -difference, 0), 1);
  return {pick(takes_a, a.mantissa, b.mantissa), pick(takes_a, a.exponent, b.exponent)};
}

}  // namespace

DimProgram::Value truncated_float(const Expr& formula, DimProgram& program) {
  const bool rounds = formula.is(Op::floor) || formula.is(Op::ceil) || formula.is(Op::round);
  return float_of(rounds ? formula[0] : formula, program)
      .whole(rounds ? formula->op : Op::cast)
      .value();
}

}  // namespace kpack
