#include "compiler/codegen/ai_core/vector_math.h"

#include <fmt/format.h>

#include "compiler/codegen/ai_core/scalar_writer.h"
#include "compiler/codegen/cpu/expand_math.h"
#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

constexpr DType real = DType::float32;

/// Below this, the series of expm1 and log1p reach float32's precision in so many terms.
constexpr double series_limit = 0.25;
constexpr int expm1_terms = 7;
constexpr int log1p_terms = 5;
/// Past this, tanh is 1 in float32.
constexpr double tanh_limit = 10;

/// x (1 + x/2 (1 + x/3 (...)))
Expr vector_expm1(const Expr& x) {
  Expr series = literal(real, 1);
  for (int n = expm1_terms; n > 1; --n) series = series * x * (1.0 / n) + 1;
  return select(abs(x) < series_limit, series * x, exp(x) - 1);
}

/// log(1 + x) = 2 (s + s^3/3 + ...), where s = x / (2 + x)
Expr vector_log1p(const Expr& x) {
  const Expr s = x / (x + 2);
  Expr series = literal(real, 2.0 / (2 * log1p_terms - 1));
  for (int n = log1p_terms - 1; n > 0; --n) series = series * (s * s) + 2.0 / (2 * n - 1);
  return select(abs(x) < series_limit, series * s, log(x + 1));
}

Expr vector_tanh(const Expr& x) {
  const Expr e = vector_expm1(clamp(x, -tanh_limit, tanh_limit) * 2);
  return e / (e + 2);
}

Expr vector_round(const Expr& x) {
  const Expr below = floor(x);
  const Expr even = floor((below + 1) * 0.5) * 2;
  return select(x - below > 0.5, below + 1, select(equal(x - below, 0.5), even, below));
}

/// `copysign` works on bits, and this finds it again. The reciprocal tells -0 from 0.
std::optional<Expr> without_bits(const Expr& x) {
  if (!x[0].is(Op::bit_or)) return std::nullopt;
  for (const int side : {0, 1}) {
    const Expr& masked = x[0][side];
    const Expr& rest = x[0][1 - side];
    if (!masked.is(Op::bit_and) || !masked[0].is(Op::bitcast) || masked[0][0].dtype() != real ||
        !masked[1].is_value(INT32_MIN))
      continue;
    const Expr& sign = masked[0][0];
    const Expr magnitude = rest.is(Op::bitcast) ? rest[0] : bitcast(real, rest);
    if (magnitude.is(Op::abs) || (magnitude.is(Op::literal) && magnitude->value.real >= 0))
      return select(min(sign, 1 / sign) < 0, -magnitude, magnitude);
  }
  return std::nullopt;
}

Expr expand(const Expr& x) {
  if (x.dtype() != real) return x;
  switch (x->op) {
    case Op::exp_normal: return exp(x[0]);
    case Op::fma: return x[0] * x[1] + x[2];
    case Op::expm1: return vector_expm1(x[0]);
    case Op::log1p: return vector_log1p(x[0]);
    case Op::round: return vector_round(x[0]);
    case Op::tanh: return vector_tanh(x[0]);
    case Op::bitcast: return without_bits(x).value_or(x);
    // The CPU's polynomials for these two need nothing but arithmetic.
    case Op::erf:
    case Op::atan: return in_vector_operations(expand_math(x, Target()).value_or(x));
    default: return x;
  }
}

std::optional<std::string> obstacle_in(const Expr& x) {
  const DType dtype = x.dtype();
  if (dtype == DType::float64 || dtype == DType::bfloat16 || dtype == DType::uint64)
    return fmt::format("it computes in {}", name_of(dtype));
  if (!volume(extents_of(x->bound)).is_constant()) return "values decide the length of a reduction";
  if (x.is(Op::bitcast)) return "it reinterprets bits";
  if (is_float(dtype))
    return x.is(Op::remainder) ? std::optional("it takes a remainder of floats") : std::nullopt;
  if (x.is(Op::reduce)) return fmt::format("it reduces in {}", name_of(dtype));
  if (!ScalarWriter::has(x->op)) return fmt::format("it shifts or scales in {}", name_of(dtype));
  if (dtype == DType::boolean) return std::nullopt;
  bool reads_floats = false;
  visit(x, [&](const Expr& part) { reads_floats = reads_floats || is_float(part.dtype()); });
  if (!reads_floats) return std::nullopt;
  return fmt::format("it makes {} of floats", name_of(dtype));
}

}  // namespace

Expr in_vector_operations(const Expr& value) { return Rewriter(expand)(value); }

std::optional<std::string> find_obstacle(const Expr& value) {
  std::optional<std::string> obstacle;
  visit(in_vector_operations(value), [&](const Expr& x) {
    if (!obstacle) obstacle = obstacle_in(x);
  });
  return obstacle;
}

}  // namespace kpack
