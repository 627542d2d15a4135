// The inline math and the conversions, run as generated code, against the C library.
#include <bit>
#include <cmath>
#include <random>

#include "compiler/ir/evaluate.h"
#include "compiler/ops/library.h"
#include "tests/catch.h"
#include "tests/loaded_pack.h"

namespace kpack::test {
namespace {

using Function = std::function<Expr(const Expr&, const Expr&)>;

/// The edge cases, every magnitude, and the range where most use is.
Array arguments(DType dtype, uint32_t seed, double limit = HUGE_VAL) {
  const std::vector<double> edges = {
      0,    -0.0,  1,    -1,       2,     -2,    3,      0.5,     -0.5,     2.5,       88.7,
      -103, 709.7, -744, 65519.99, 65520, 1e-45, 0x1p31, -0x1p63, HUGE_VAL, -HUGE_VAL, NAN};
  std::vector<double> values;
  for (size_t i = 0; i < edges.size() * edges.size(); ++i)
    values.push_back(edges[seed == 0 ? i / edges.size() : i % edges.size()]);
  std::mt19937_64 random(seed);
  while (values.size() < 20'001) {
    values.push_back(std::uniform_real_distribution(-12.0, 12.0)(random));
    const uint64_t bits = random();
    values.push_back(dtype == DType::float64 ? std::bit_cast<double>(bits)
                                             : std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  for (double& value : values) value = std::isfinite(value) ? std::fmod(value, limit) : value;
  return Array::of(dtype, values);
}

/// The worst error over all targets, in units of the result's precision. For integers, whether any
/// differs.
double worst_error(const Function& function, DType result, const Array& x, const Array& y) {
  Scope scope;
  const Tensor a = placeholder(x.dtype(), {x.size()});
  const Tensor b = placeholder(y.dtype(), {y.size()});
  const Tensor output =
      map(result, {a, b}, [&](const std::vector<Expr>& v) { return function(v[0], v[1]); });
  const Entry entry{"math", scope.finish({a, b}, {output}), {"a", "b"}, {"y"}};
  Evaluator evaluator;
  evaluator.bind(a, x);
  evaluator.bind(b, y);
  const Array expected = evaluator.evaluate(output);

  double worst = 0;
  for (const Target& target : runnable_targets()) {
    CompileOptions options;
    options.targets = {target};
    const LoadedPack pack(entry, options);
    const Array actual = BoundRun(pack.variant(), {x, y}).run()[0];
    for (int64_t i = 0; i < x.size(); ++i) {
      const double wanted = expected.real(i);
      if (is_float(result)
              ? actual.real(i) == wanted || (std::isnan(actual.real(i)) && std::isnan(wanted))
              : actual.at(i).integer == expected.at(i).integer)
        continue;
      const bool is_double = result == DType::float64;
      const double unit = std::max(std::abs(wanted) * (is_double ? 0x1p-52 : 0x1p-23),
                                   is_double ? 0x1p-1074 : 0x1p-149);
      const double error = std::abs(actual.real(i) - wanted) / unit;
      worst = std::max(worst, is_float(result) && std::isfinite(error) ? error : HUGE_VAL);
    }
  }
  return worst;
}

}  // namespace

TEST_CASE("math functions stay within their stated error") {
  for (const DType dtype : {DType::float32, DType::float64}) {
    for (const Op op :
         {Op::exp, Op::expm1, Op::log, Op::log1p, Op::tanh, Op::erf, Op::sin, Op::cos, Op::atan}) {
      INFO(name_of(dtype) << " operation " << static_cast<int>(op));
      const Array x = arguments(dtype, 0, op == Op::sin || op == Op::cos ? 1e9 : HUGE_VAL);
      CHECK(worst_error([&](const Expr& a, const Expr&) { return unary(op, a); }, dtype, x, x) <=
            4);
    }
    const Array moderate = arguments(dtype, 0, dtype == DType::float32 ? 87 : 708);
    CHECK(worst_error([](const Expr& a, const Expr&) { return exp_normal(a); }, dtype, moderate,
                      moderate) <= 4);
    const auto binary_error = [&](Op op) {
      return worst_error([&](const Expr& a, const Expr& b) { return binary(op, a, b); }, dtype,
                         arguments(dtype, 0), arguments(dtype, 1));
    };
    CHECK(binary_error(Op::power) <= (dtype == DType::float32 ? 1 : 2048));
    for (const Op op : {Op::remainder, Op::minimum, Op::maximum}) CHECK(binary_error(op) == 0);
  }
}

TEST_CASE("casts round to nearest and saturate on every target") {
  for (const DType from :
       {DType::float16, DType::bfloat16, DType::float32, DType::float64, DType::int64}) {
    const Array x = arguments(from, 0);
    for (const DType to : all_dtypes) {
      INFO(name_of(from) << " to " << name_of(to));
      CHECK(worst_error([](const Expr& a, const Expr&) { return a; }, to, x, x) == 0);
    }
  }
}

TEST_CASE("integer operations never trap, whatever their operands") {
  for (const DType dtype :
       {DType::int8, DType::uint16, DType::int32, DType::int64, DType::uint64}) {
    for (const Op op : {Op::divide, Op::remainder, Op::power, Op::shift_left, Op::shift_right}) {
      INFO(name_of(dtype) << " operation " << static_cast<int>(op));
      CHECK(worst_error([&](const Expr& a, const Expr& b) { return binary(op, a, b); }, dtype,
                        arguments(dtype, 0), arguments(dtype, 1)) == 0);
    }
  }
}

}  // namespace kpack::test
