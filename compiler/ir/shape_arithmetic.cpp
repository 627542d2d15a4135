// Exporters compute sizes in floats: `int(floor(float(h) * 1.5))`. Where no step can round, as in
// that one, the result is a plain Dim, here `3 * h / 2`, under a guard that the numbers are small
// enough for a float to hold. Anything else, such as `h * (H / h)`, which is sometimes H - 1,
// becomes a derived dim. The dim program works that out with the same roundings as the source.
#include "compiler/ir/shape_arithmetic.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/ir/rewrite.h"
#include "compiler/ir/scope.h"

namespace kpack {
namespace {

/// Every whole number up to this is a float32.
constexpr int64_t exact_in_float32 = int64_t{1} << 24;
/// Each doubling of a denominator halves the sizes that stay exact.
constexpr int64_t max_denominator = 16;

/// A float's exact value. The denominator is a power of two.
struct Fraction {
  Dim numerator;
  int64_t denominator = 1;

  Dim over(int64_t common) const { return numerator * (common / denominator); }
};

/// `a / b` with the rounding of an Op, or toward zero for a cast. `b` is not negative.
Dim divided(const Dim& a, const Dim& b, Op rounding) {
  if (rounding == Op::floor || b == 1) return a / b;
  return rounding == Op::ceil ? ceil_divide(a, b) : max(a, 0) / b - max(-a, 0) / b;
}

/// The root of a product of squares.
std::optional<Dim> exact_root(const Dim& square) {
  if (square.terms().size() != 1 || square.constant() != 0) return std::nullopt;
  const Term& term = square.terms().front();
  Dim root = std::llround(std::sqrt(std::max<int64_t>(term.coefficient, 0)));
  for (size_t i = 0; i < term.factors.size(); i += 2) root = root * Dim(term.factors[i]);
  return root * root == square && proves(root) ? std::optional(root) : std::nullopt;
}

struct Reals {
  double low;
  double high;
};

/// Bounds on a formula. Every operation and every rounding is monotonic, so the ends tell all.
Reals reals_of(const Expr& x) {
  if (x.is(Op::literal)) return {x->value.real, x->value.real};
  if (x.is(Op::cast)) {
    const auto end = [](int64_t value) {
      return std::abs(value) == Interval::infinity ? std::copysign(HUGE_VAL, value)
                                                   : static_cast<float>(value);
    };
    const Interval range = to_dim(x[0]).range();
    return {end(range.low), end(range.high)};
  }
  Reals a = reals_of(x[0]);
  Reals b = x->operands.size() > 1 ? reals_of(x[1]) : a;
  if (x.is(Op::abs)) return {std::max({a.low, -a.high, 0.0}), std::max(-a.low, a.high)};
  if (x.is(Op::sqrt)) a.low = std::max(a.low, 0.0);
  if (x.is(Op::divide) && b.low < 0 && b.high >= 0) return {-HUGE_VAL, HUGE_VAL};
  // The dim program makes 0 of a division by 0, and any other whole divisor is at least 1.
  const bool divides_by_size = x.is(Op::divide) && b.low == 0 && x[1].is(Op::cast);
  if (divides_by_size) b.low = 1;
  Reals result = divides_by_size ? Reals{0, 0} : Reals{HUGE_VAL, -HUGE_VAL};
  for (const double left : {a.low, a.high}) {
    for (const double right : {b.low, b.high}) {
      const double value = apply(x->op, x.dtype(), {.real = left}, {.real = right}).real;
      result = {std::fmin(result.low, value), std::fmax(result.high, value)};
    }
  }
  return result;
}

/// A formula of products and quotients of what is not negative, but for its roundings.
struct Ratio {
  double factor = 1;
  Dim numerator = 1;
  Dim denominator = 1;
};

std::optional<Ratio> ratio_of(const Expr& x) {
  if (reals_of(x).low < 0) return std::nullopt;
  if (x.is(Op::literal)) return Ratio{x->value.real};
  if (x.is(Op::cast)) return Ratio{1, to_dim(x[0])};
  if (!x.is(Op::multiply) && !x.is(Op::divide)) return std::nullopt;
  const std::optional<Ratio> a = ratio_of(x[0]);
  std::optional<Ratio> b = ratio_of(x[1]);
  if (!a || !b) return std::nullopt;
  if (x.is(Op::divide)) b = {1 / b->factor, b->denominator, b->numerator};
  return Ratio{a->factor * b->factor, a->numerator * b->numerator, a->denominator * b->denominator};
}

/// A bound that follows the dims, as `H + 1` does for `h * (H / h)`.
std::optional<Dim> symbolic_bound(const Expr& formula) {
  constexpr int64_t unit = 1 << 20;  // Leaves room for 16 roundings.
  const bool rounds = formula.is(Op::floor) || formula.is(Op::ceil) || formula.is(Op::round);
  const std::optional<Ratio> ratio = ratio_of(rounds ? formula[0] : formula);
  if (!ratio || !(ratio->factor < unit)) return std::nullopt;
  const std::optional<Dim> whole = exact_quotient(ratio->numerator, ratio->denominator);
  if (!whole) return std::nullopt;
  return *whole * static_cast<int64_t>(std::ceil(ratio->factor * (unit + 1))) / unit + 1;
}

class Converter {
 public:
  std::optional<Dim> convert(const Expr& x) {
    std::optional<Dim> dim = integer(x);
    if (!dim) return std::nullopt;
    for (const auto& [size, limit] : limits_) {
      require(min(limit - size, limit + size),
              "a size that passes through a narrower type must be within its limit", size, limit);
    }
    return dim;
  }

 private:
  std::optional<Dim> integer(const Expr& x) {
    if (is_float(x.dtype()) || is_unsigned(x.dtype())) return std::nullopt;
    if (const auto known = integers_.find(x->fingerprint); known != integers_.end())
      return known->second;
    const bool takes_floats = !x->operands.empty() && is_float(x[0].dtype());
    std::optional<Dim> dim = takes_floats ? from_floats(x) : from_integers(x);
    if (dim && is_signed(x.dtype()) && x.dtype() != DType::int64)
      limits_.emplace_back(*dim, highest_of(x.dtype()).integer);
    return integers_[x->fingerprint] = dim;
  }

  std::optional<Dim> from_integers(const Expr& x) {
    if (x.is(Op::literal)) return x->value.integer;
    if (x.is(Op::index) || x.is(Op::holds)) {
      const std::optional<Dim> dim = without_values(x->dims[0]);
      return dim && x.is(Op::holds) ? clamp(*dim + 1, 0, 1) : dim;
    }
    std::vector<Dim> parts;
    for (const Expr& operand : x->operands) {
      const std::optional<Dim> part = integer(operand);
      if (!part) return std::nullopt;
      parts.push_back(*part);
    }
    if (parts.size() == 3 && !x.is(Op::fma)) return choice(parts[0], parts[1], parts[2]);
    if (parts.size() == 2) return combined(x->op, x.dtype(), parts[0], parts[1]);
    if (x.is(Op::negate)) return -parts[0];
    if (!x.is(Op::abs) && !x.is(Op::cast)) return std::nullopt;
    if (x.dtype() == DType::boolean) return min(max(parts[0], -parts[0]), 1);
    return x.is(Op::abs) ? max(parts[0], -parts[0]) : parts[0];
  }

  std::optional<Dim> without_values(const Dim& dim) {
    if (const Atom* atom = dim.as_atom(); atom != nullptr && atom->value)
      return integer(Expr(atom->value));
    return dim.reads_data() ? std::nullopt : std::optional(dim);
  }

  static std::optional<Dim> combined(Op op, DType type, const Dim& a, const Dim& b) {
    // Exporters write the ends of int64 for "no limit", and no size comes near those.
    const auto is_huge = [](const Dim& dim) {
      return dim.is_constant() && (dim.constant() > INT32_MAX || dim.constant() < INT32_MIN);
    };
    if (is_huge(a) || is_huge(b)) {
      if (op != Op::minimum && op != Op::maximum) return std::nullopt;
      return (op == Op::minimum) == ((is_huge(a) ? a : b).constant() > 0) ? (is_huge(a) ? b : a)
                                                                          : (is_huge(a) ? a : b);
    }
    const bool is_logic = type == DType::boolean;
    switch (op) {
      case Op::add: return a + b;
      case Op::subtract: return a - b;
      case Op::multiply: return a * b;
      case Op::divide: return proves(b) ? std::optional(divided(a, b, Op::cast)) : std::nullopt;
      case Op::remainder:
        return proves(b) ? std::optional(a - divided(a, b, Op::cast) * b) : std::nullopt;
      case Op::minimum: return min(a, b);
      case Op::maximum: return max(a, b);
      case Op::bit_and: return is_logic ? std::optional(min(a, b)) : std::nullopt;
      case Op::bit_or: return is_logic ? std::optional(max(a, b)) : std::nullopt;
      case Op::bit_xor: return is_logic ? std::optional(max(a - b, b - a)) : std::nullopt;
      case Op::equal: return max(min(a - b, b - a) + 1, 0);
      case Op::less: return clamp(b - a, 0, 1);
      case Op::less_equal: return clamp(b - a + 1, 0, 1);
      default: return std::nullopt;
    }
  }

  static std::optional<Dim> choice(const Dim& condition, const Dim& a, const Dim& b) {
    if (std::max(std::abs(a.constant() / 2), std::abs(b.constant() / 2)) > INT32_MAX)
      return std::nullopt;
    const Dim chosen = b + condition * (a - b);
    if (chosen.is_constant() || (a - b).is_constant()) return chosen;
    return Scope::current().derived_dim(Expr(chosen), min(a, b), max(a, b));
  }

  std::optional<Dim> from_floats(const Expr& x) {
    if (x.is(Op::cast)) return x.dtype() == DType::boolean ? std::nullopt : whole(x[0], Op::cast);
    if (x.dtype() != DType::boolean) return std::nullopt;
    const std::optional<Fraction> a = exact(x[0]);
    const std::optional<Fraction> b = exact(x[1]);
    if (!a || !b) return std::nullopt;
    const int64_t common = std::max(a->denominator, b->denominator);
    return combined(x->op, x.dtype(), a->over(common), b->over(common));
  }

  /// A float after a rounding to a whole number. An attempt that fails leaves no guard behind.
  std::optional<Dim> whole(const Expr& x, Op rounding) {
    if (x.is(Op::floor) || x.is(Op::ceil) || x.is(Op::round)) return whole(x[0], x->op);
    const size_t limit_count = limits_.size();
    if (auto dim = rounding != Op::round ? exactly_whole(x, rounding) : std::nullopt) return dim;
    limits_.resize(limit_count);
    integers_.clear();
    const Expr formula = formula_of(x);
    return formula.defined() ? derived(rounding == Op::cast ? formula : unary(rounding, formula))
                             : std::nullopt;
  }

  std::optional<Dim> exactly_whole(const Expr& x, Op rounding) {
    if (const auto value = exact(x)) return divided(value->numerator, value->denominator, rounding);
    // A quotient of numbers this small never rounds to a whole number that it is not.
    const std::optional<Fraction> a = x.is(Op::divide) ? exact(x[0]) : std::nullopt;
    const std::optional<Fraction> b = a ? exact(x[1]) : std::nullopt;
    if (!a || !b || !proves(b->numerator)) return std::nullopt;
    const Dim dividend = a->numerator * b->denominator;
    fit(dividend, x.dtype());
    return divided(dividend, b->numerator * a->denominator, rounding);
  }

  static std::optional<Dim> derived(const Expr& formula) {
    const Reals reals = reals_of(formula);
    const auto end = [](double value) {
      return std::abs(value) < 0x1p62 ? static_cast<int64_t>(value)
                                      : (value < 0 ? -Interval::infinity : Interval::infinity);
    };
    Dim high = end(reals.high);
    if (const auto bound = symbolic_bound(formula))
      high = high == Interval::infinity ? *bound : min(*bound, high);
    const Dim dim = Scope::current().derived_dim(cast(DType::int64, formula), end(reals.low), high);
    return capacity_of(dim) ? std::optional(dim) : std::nullopt;
  }

  /// `x` in the operations that the dim program has, or undefined.
  Expr formula_of(const Expr& x) {
    constexpr DType real = DType::float32;
    // A power of one half is a root, except at minus infinity.
    if (x.is(Op::select) && x[0].is(Op::equal) && x[0][1].is_value(-HUGE_VAL))
      return formula_of(x[2]);
    if (x.is(Op::literal)) return x.dtype() == real && std::isfinite(x->value.real) ? x : Expr();
    if (x.is(Op::cast) && !is_float(x[0].dtype())) {
      const std::optional<Dim> dim = x.dtype() == real ? integer(x[0]) : std::nullopt;
      return dim ? to_real(real, *dim) : Expr();
    }
    constexpr Op known[] = {Op::negate,   Op::abs,    Op::sqrt,    Op::floor,
                            Op::ceil,     Op::round,  Op::add,     Op::subtract,
                            Op::multiply, Op::divide, Op::minimum, Op::maximum};
    if (x.dtype() != real || std::ranges::count(known, x->op) == 0) return {};
    const Expr a = formula_of(x[0]);
    if (x->operands.size() == 1 || !a.defined()) return a.defined() ? unary(x->op, a) : a;
    const Expr b = formula_of(x[1]);
    return b.defined() ? binary(x->op, a, b) : b;
  }

  void fit(const Dim& numerator, DType type) {
    if (type == DType::float32) limits_.emplace_back(numerator, exact_in_float32);
  }

  /// The value of a float that no step has rounded.
  std::optional<Fraction> exact(const Expr& x) {
    if (x.dtype() != DType::float32 && x.dtype() != DType::float64) return std::nullopt;
    std::optional<Fraction> value = unrounded(x);
    if (!value) return std::nullopt;
    while (value->denominator > 1) {
      const std::optional<Dim> half = exact_quotient(value->numerator, 2);
      if (!half) break;
      value = {*half, value->denominator / 2};
    }
    if (value->denominator > max_denominator) return std::nullopt;
    if (!value->numerator.is_constant()) fit(value->numerator, x.dtype());
    return value;
  }

  std::optional<Fraction> unrounded(const Expr& x) {
    const auto of = [](const std::optional<Dim>& dim) {
      return dim ? std::optional(Fraction{*dim}) : std::nullopt;
    };
    if (x.is(Op::literal)) {
      const double scaled = x->value.real * max_denominator;
      if (scaled != std::floor(scaled) || std::abs(scaled) > INT32_MAX) return std::nullopt;
      return Fraction{static_cast<int64_t>(scaled), max_denominator};
    }
    if (x.is(Op::cast)) return is_float(x[0].dtype()) ? exact(x[0]) : of(integer(x[0]));
    if (x.is(Op::floor) || x.is(Op::ceil) || x.is(Op::round)) return of(whole(x[0], x->op));
    if (x.is(Op::select) && x[0].is(Op::equal) && x[0][1].is_value(-HUGE_VAL)) return exact(x[2]);
    const std::optional<Fraction> a = x->operands.empty() ? std::nullopt : exact(x[0]);
    if (!a) return std::nullopt;
    if (x.is(Op::negate)) return Fraction{-a->numerator, a->denominator};
    if (x.is(Op::abs)) return Fraction{max(a->numerator, -a->numerator), a->denominator};
    if (x.is(Op::sqrt)) return a->denominator == 1 ? of(exact_root(a->numerator)) : std::nullopt;
    if (x->operands.size() != 2) return std::nullopt;
    if (const auto b = exact(x[1])) return combined(x->op, *a, *b);
    return x.is(Op::multiply) && x[1].is(Op::literal) ? nearly_whole(*a, x[1]) : std::nullopt;
  }

  static std::optional<Fraction> combined(Op op, const Fraction& a, const Fraction& b) {
    if (op == Op::multiply)
      return Fraction{a.numerator * b.numerator, a.denominator * b.denominator};
    if (op == Op::divide) {
      const std::optional<Dim> quotient =
          exact_quotient(a.numerator * b.denominator * max_denominator, b.numerator);
      if (!quotient) return std::nullopt;
      return Fraction{*quotient, a.denominator * max_denominator};
    }
    if (op != Op::add && op != Op::subtract && op != Op::minimum && op != Op::maximum)
      return std::nullopt;
    const int64_t common = std::max(a.denominator, b.denominator);
    const std::optional<Dim> result = combined(op, DType::int64, a.over(common), b.over(common));
    return result ? std::optional(Fraction{*result, common}) : std::nullopt;
  }

  /// `600 * n` times the float nearest to 1/300 misses `2 * n` by less than half a rounding step.
  static std::optional<Fraction> nearly_whole(const Fraction& a, const Expr& scale) {
    int64_t shared = a.numerator.constant();
    for (const Term& term : a.numerator.terms()) shared = std::gcd(shared, term.coefficient);
    const double product = scale->value.real * static_cast<double>(shared);
    const double nearest = std::round(product);
    if (scale.dtype() != DType::float32 || std::abs(nearest) > INT32_MAX ||
        !(std::abs(product - nearest) < std::abs(nearest) / (2 * exact_in_float32)))
      return std::nullopt;
    return Fraction{a.numerator / shared * static_cast<int64_t>(nearest), a.denominator};
  }

  std::vector<std::pair<Dim, Dim>> limits_;  ///< Sizes, and the most that each may be either way.
  FingerprintMap<std::optional<Dim>> integers_;
};

}  // namespace

std::optional<Dim> symbolic_value(const Expr& x) {
  if (x.is(Op::literal) ||
      (x.is(Op::index) && x.dtype() == DType::int64 && !x->dims[0].reads_data()))
    return to_dim(x);
  const bool has_loop_variable =
      std::ranges::count(x->vars.atoms(), Atom::Kind::index, &Atom::kind) > 0;
  return has_loop_variable || !tensors_read(x).empty() ? std::nullopt : Converter().convert(x);
}

}  // namespace kpack
