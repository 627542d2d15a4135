// The soft float that images carry, bit for bit against this machine's.
#include <bit>
#include <cmath>
#include <random>

#include "compiler/codegen/cpu/routines/soft_float.h"
#include "tests/catch.h"

namespace kpack::test {
namespace {

template <typename F, typename Other>
void compare_with_hardware() {
  using Bits = typename F::Bits;
  using Real = typename F::Real;
  std::mt19937_64 random(1);
  const auto draw = [&] {
    // Few set bits make ties, and close exponents make cancellation.
    const auto bits = static_cast<Bits>(random() % 2 == 0 ? random() : random() << random() % 64);
    const Bits exponents[] = {bits,
                              0,
                              F::one,
                              F::infinity,
                              F::infinity - F::one,
                              static_cast<Bits>(F::bias - 3 + random() % 60) * F::one};
    return (bits & ~F::infinity) | (exponents[random() % 6] & F::infinity);
  };
  for (int i = 0; i < 300'000; ++i) {
    const Bits a = draw();
    const Bits b = draw();
    const Real x = F::real(a);
    const Real y = F::real(b);
    const uint64_t whole = random() >> random() % 64;
    const auto expect = [&](const char* name, Bits got, Real wanted) {
      if (got != F::bits(wanted) && !(F::is_nan(got) && std::isnan(wanted)))
        FAIL(name << " of " << std::hexfloat << x << " and " << y);
    };
    expect("sum", F::add(a, b), x + y);
    expect("product", F::multiply(a, b), x * y);
    expect("quotient", F::divide(a, b), x / y);
    expect("remainder", F::remainder(a, b), std::fmod(x, y));
    expect("root", F::root(a), std::sqrt(x));
    expect("floor", F::round(a, -1), std::floor(x));
    expect("round", F::round(a, 0), std::nearbyint(x));
    expect("ceil", F::round(a, 1), std::ceil(x));
    expect("from integer", F::from_integer(0, whole), static_cast<Real>(whole));
    const auto other = static_cast<typename Other::Bits>(random());
    expect("conversion", F::template from<Other>(other), static_cast<Real>(Other::real(other)));
    if (F::compare(a, b, 2) != (x < y ? -1 : x == y ? 0 : x > y ? 1 : 2))
      FAIL("order of " << x << " and " << y);
    if (std::abs(x) < 0x1p63 && static_cast<int64_t>(F::to_integer(a)) != static_cast<int64_t>(x))
      FAIL("whole part of " << x);
  }
  SUCCEED();
}

}  // namespace

TEST_CASE("soft float32 equals the hardware's") {
  compare_with_hardware<routines::Single, routines::Double>();
}

TEST_CASE("soft float64 equals the hardware's") {
  compare_with_hardware<routines::Double, routines::Single>();
}

}  // namespace kpack::test
