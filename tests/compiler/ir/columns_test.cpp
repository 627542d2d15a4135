#include "compiler/ir/columns.h"

#include <algorithm>
#include <cmath>

#include "tests/catch.h"

namespace kpack::test {
namespace {

std::vector<Scalar> awkward_values(DType type) {
  std::vector<Scalar> values = {lowest_of(type), highest_of(type)};
  for (const double value : {0.0, 1.0, -1.0, 0.1, 7.0, 8.0, -77.7, 31.0, 64.0, 16777217.0, 3e9})
    values.push_back(scalar_of(type, value));
  return values;
}

bool is_same(DType type, Scalar a, Scalar b) {
  return a.integer == b.integer || (is_float(type) && std::isnan(a.real) && std::isnan(b.real));
}

}  // namespace

TEST_CASE("an op on a column gives what it gives on each value") {
  for (const DType type : all_dtypes) {
    std::vector ops = {Op::add, Op::subtract, Op::multiply, Op::divide, Op::minimum, Op::maximum};
    if (!is_float(type))
      ops.insert(ops.end(),
                 {Op::bit_and, Op::bit_or, Op::bit_xor, Op::shift_left, Op::shift_right});
    const std::vector<Scalar> a = awkward_values(type);
    std::vector<Scalar> results(a.size());
    for (const Op op : ops) {
      for (const Scalar b : a) {
        apply_column(op, type, a.data(), std::vector(a.size(), b).data(), results);
        for (size_t i = 0; i < a.size(); ++i)
          REQUIRE(is_same(type, results[i], apply(op, type, a[i], b)));
      }
    }
    for (const DType to : all_dtypes) {
      convert_column(Op::cast, type, to, a.data(), results);
      for (size_t i = 0; i < a.size(); ++i)
        REQUIRE(is_same(to, results[i], convert(Op::cast, type, to, a[i])));
    }
  }
}

TEST_CASE("each 16-bit float reads back as itself, and a tie between two rounds to the even one") {
  for (const DType type : {DType::float16, DType::bfloat16}) {
    const auto value_of = [&](int64_t bits) {
      return convert(Op::bitcast, DType::uint16, type, {bits}).real;
    };
    const auto bits_of = [&](double value) {
      return convert(Op::bitcast, type, DType::uint16, scalar_of(type, value)).integer;
    };
    CHECK(value_of(1) == std::ldexp(1, type == DType::float16 ? -24 : -133));
    CHECK(value_of(0xc000) == -2);
    int64_t wrong = 0;
    for (int64_t bits = 0; std::isfinite(value_of(bits + 1)); ++bits) {
      const double middle = (value_of(bits) + value_of(bits + 1)) / 2;
      const bool is_right = bits_of(-value_of(bits)) == (bits | 0x8000) &&
                            bits_of(middle) == bits + bits % 2 &&
                            bits_of(std::nextafter(middle, 0)) == bits;
      wrong += is_right ? 0 : 1;
    }
    CHECK(wrong == 0);
    CHECK(std::isinf(scalar_of(type, 1e300).real));
  }
}

}  // namespace kpack::test
