// What LLVM calls where a processor has no instruction. An image imports nothing, so these go into
// it. The build turns this file into LLVM IR, which kpack then compiles for each target.
//
// The names and results are those of libgcc and libm. No routine may use the operation that it
// implements.
#include "soft_float.h"

using kpack::routines::Double;
using kpack::routines::Single;

namespace {

template <typename Word>
struct Division {
  Word quotient = 0;
  Word remainder = 0;
};

template <typename Word>
[[gnu::noinline]] Division<Word> divide(Word a, Word b) {
  Word bit = 1;
  for (; b < a && b >> (8 * sizeof b - 1) == 0 && bit != 0; bit <<= 1) b <<= 1;
  Division<Word> result = {0, a};
  for (; bit != 0; bit >>= 1, b >>= 1) {
    if (result.remainder >= b) result = {result.quotient | bit, result.remainder - b};
  }
  return result;
}

template <typename Word>
Word negated_if(bool negates, Word x) {
  return negates ? 0 - x : x;
}

uint32_t high(uint64_t x) { return static_cast<uint32_t>(x >> 32); }
uint32_t low(uint64_t x) { return static_cast<uint32_t>(x); }
uint64_t joined(uint32_t upper, uint32_t lower) { return uint64_t{upper} << 32 | lower; }

}  // namespace

#define INTEGER_ROUTINES(mode, Signed, Word)                                                     \
  Word __udiv##mode##3(Word a, Word b) { return divide(a, b).quotient; }                         \
  Word __umod##mode##3(Word a, Word b) { return divide(a, b).remainder; }                        \
  Word __div##mode##3(Signed a, Signed b) {                                                      \
    return negated_if((a ^ b) < 0,                                                               \
                      divide(negated_if<Word>(a < 0, a), negated_if<Word>(b < 0, b)).quotient);  \
  }                                                                                              \
  Word __mod##mode##3(Signed a, Signed b) {                                                      \
    return negated_if(a < 0,                                                                     \
                      divide(negated_if<Word>(a < 0, a), negated_if<Word>(b < 0, b)).remainder); \
  }

#define CONVERSIONS(F, mode, integer, Signed, Word)                                             \
  F::Real __floatun##integer##mode(Word x) { return F::real(F::from_integer(0, x)); }           \
  F::Real __float##integer##mode(Signed x) {                                                    \
    return F::real(F::from_integer(x < 0 ? F::sign : 0, negated_if<Word>(x < 0, x)));           \
  }                                                                                             \
  Word __fix##mode##integer(F::Real x) { return static_cast<Word>(F::to_integer(F::bits(x))); } \
  Word __fixuns##mode##integer(F::Real x) { return static_cast<Word>(F::to_integer(F::bits(x))); }

#define COMPARISON(F, name, unordered) \
  int name(F::Real a, F::Real b) { return F::compare(F::bits(a), F::bits(b), unordered); }

#define FLOAT_ROUTINES(F, mode, suffix)                                                            \
  F::Real __add##mode##3(F::Real a, F::Real b) { return F::real(F::add(F::bits(a), F::bits(b))); } \
  F::Real __sub##mode##3(F::Real a, F::Real b) {                                                   \
    return F::real(F::add(F::bits(a), F::bits(b) ^ F::sign));                                      \
  }                                                                                                \
  F::Real __mul##mode##3(F::Real a, F::Real b) {                                                   \
    return F::real(F::multiply(F::bits(a), F::bits(b)));                                           \
  }                                                                                                \
  F::Real __div##mode##3(F::Real a, F::Real b) {                                                   \
    return F::real(F::divide(F::bits(a), F::bits(b)));                                             \
  }                                                                                                \
  F::Real fmod##suffix(F::Real a, F::Real b) {                                                     \
    return F::real(F::remainder(F::bits(a), F::bits(b)));                                          \
  }                                                                                                \
  F::Real sqrt##suffix(F::Real x) { return F::real(F::root(F::bits(x))); }                         \
  F::Real floor##suffix(F::Real x) { return F::real(F::round(F::bits(x), -1)); }                   \
  F::Real roundeven##suffix(F::Real x) { return F::real(F::round(F::bits(x), 0)); }                \
  F::Real ceil##suffix(F::Real x) { return F::real(F::round(F::bits(x), 1)); }                     \
  int __unord##mode##2(F::Real a, F::Real b) {                                                     \
    return F::compare(F::bits(a), F::bits(b), 2) == 2 ? 1 : 0;                                     \
  }                                                                                                \
  COMPARISON(F, __eq##mode##2, 1)                                                                  \
  COMPARISON(F, __ne##mode##2, 1)                                                                  \
  COMPARISON(F, __lt##mode##2, 1)                                                                  \
  COMPARISON(F, __le##mode##2, 1)                                                                  \
  COMPARISON(F, __gt##mode##2, -1)                                                                 \
  COMPARISON(F, __ge##mode##2, -1)                                                                 \
  CONVERSIONS(F, mode, si, int32_t, uint32_t) CONVERSIONS(F, mode, di, int64_t, uint64_t)

// NOLINTBEGIN(bugprone-reserved-identifier): these are the names that LLVM calls.
extern "C" {

INTEGER_ROUTINES(si, int32_t, uint32_t)
INTEGER_ROUTINES(di, int64_t, uint64_t)
FLOAT_ROUTINES(Single, sf, f)
FLOAT_ROUTINES(Double, df, )

double __extendsfdf2(float x) { return Double::real(Double::from<Single>(Single::bits(x))); }
float __truncdfsf2(double x) { return Single::real(Single::from<Double>(Double::bits(x))); }

uint64_t __muldi3(uint64_t a, uint64_t b) {
  uint64_t product = joined(high(a) * low(b) + low(a) * high(b), 0);
  uint64_t addend = low(a);
  for (uint32_t bits = low(b); bits != 0; bits >>= 1, addend <<= 1) {
    if ((bits & 1) != 0) product += addend;
  }
  return product;
}

uint64_t __ashldi3(uint64_t x, int n) {
  return n >= 32 ? joined(low(x) << (n - 32), 0)
                 : joined(high(x) << n | low(x) >> 1 >> (31 - n), low(x) << n);
}

uint64_t __lshrdi3(uint64_t x, int n) {
  return n >= 32 ? high(x) >> (n - 32)
                 : joined(high(x) >> n, low(x) >> n | high(x) << 1 << (31 - n));
}

uint64_t __ashrdi3(uint64_t x, int n) {
  return high(x) >> 31 != 0 ? ~__lshrdi3(~x, n) : __lshrdi3(x, n);
}
}
// NOLINTEND(bugprone-reserved-identifier)
