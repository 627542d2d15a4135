// IEEE 754 arithmetic in integers, rounding to nearest even. Freestanding: see routines.cpp.
//
// A finite number is `significand * 2^exponent`. Each operation finds its result exactly or, if
// bits are lost, with the lowest bit set to say so; `pack` then rounds once.
#pragma once

#include <stdint.h>

namespace kpack::routines {

template <typename RealType, typename BitsType, int fraction_bits>
struct SoftFloat {
  using Real = RealType;
  using Bits = BitsType;
  static constexpr int width = 8 * sizeof(Bits);
  static constexpr Bits sign = Bits{1} << (width - 1);
  static constexpr Bits one = Bits{1} << fraction_bits;
  static constexpr Bits infinity = sign - one;
  static constexpr Bits nan = infinity | one >> 1;
  static constexpr int bias = static_cast<int>(infinity >> fraction_bits) / 2;
  static constexpr int least_exponent = 1 - bias - fraction_bits;
  /// The bits below a significand whose top bit is the word's second highest.
  static constexpr int spare = width - 2 - fraction_bits;

  struct Parts {
    Bits significand;
    int exponent;
  };

  static Bits bits(Real x) { return __builtin_bit_cast(Bits, x); }
  static Real real(Bits x) { return __builtin_bit_cast(Real, x); }
  static bool is_nan(Bits x) { return (x & ~sign) > infinity; }

  template <typename Word>
  static Word shift_sticky(Word x, int count) {
    if (count >= 8 * static_cast<int>(sizeof x)) return x != 0 ? 1 : 0;
    return x >> count | ((x & ((Word{1} << count) - 1)) != 0 ? 1 : 0);
  }

  /// For a finite number other than 0. The significand's top bit is `one`.
  static Parts unpack(Bits x) {
    const int field = static_cast<int>((x & ~sign) >> fraction_bits);
    Parts parts = {(x & (one - 1)) | (field != 0 ? one : 0),
                   least_exponent + (field != 0 ? field - 1 : 0)};
    for (; parts.significand < one; --parts.exponent) parts.significand <<= 1;
    return parts;
  }

  [[gnu::noinline]] static Bits pack(Bits negative, Bits significand, int exponent) {
    if (significand == 0) return negative;
    if (significand >= sign) significand = shift_sticky(significand, 1), ++exponent;
    for (; significand < sign >> 1; --exponent) significand <<= 1;
    int field = exponent + spare - least_exponent;
    if (field >= 2 * bias) return negative | infinity;
    if (field < 0) significand = shift_sticky(significand, -field), field = 0;
    const Bits rounded =
        (significand + (Bits{1} << (spare - 1)) - 1 + (significand >> spare & 1)) >> spare;
    return negative | ((static_cast<Bits>(field) << fraction_bits) + rounded);
  }

  static Bits from_integer(Bits negative, uint64_t magnitude, int exponent = 0) {
    for (; magnitude != static_cast<Bits>(magnitude); ++exponent)
      magnitude = shift_sticky(magnitude, 1);
    return pack(negative, static_cast<Bits>(magnitude), exponent);
  }

  /// Toward zero, for a result that fits.
  static uint64_t to_integer(Bits x) {
    if ((x & ~sign) >> fraction_bits < bias) return 0;
    const auto [significand, exponent] = unpack(x);
    const uint64_t magnitude =
        exponent < 0 ? significand >> -exponent : uint64_t{significand} << (exponent & 63);
    return (x & sign) != 0 ? 0 - magnitude : magnitude;
  }

  template <typename Other>
  static Bits from(typename Other::Bits x) {
    const Bits negative = (x & Other::sign) != 0 ? sign : 0;
    if ((x & ~Other::sign) >= Other::infinity)
      return negative | (Other::is_nan(x) ? nan : infinity);
    if ((x & ~Other::sign) == 0) return negative;
    const auto [significand, exponent] = Other::unpack(x);
    return from_integer(negative, significand, exponent);
  }

  [[gnu::noinline]] static Bits add(Bits a, Bits b) {
    const Bits large = (a & ~sign) >= (b & ~sign) ? a : b;
    const Bits small = a ^ b ^ large;
    if ((large & ~sign) >= infinity) return is_nan(large) || (a ^ b) == sign ? nan : large;
    if ((small & ~sign) == 0) return (large & ~sign) == 0 ? a & b : large;
    const Parts x = unpack(large);
    const Parts y = unpack(small);
    const Bits addend = shift_sticky<Bits>(y.significand << spare, x.exponent - y.exponent);
    const Bits sum = (x.significand << spare) + (((a ^ b) & sign) != 0 ? 0 - addend : addend);
    return sum != 0 ? pack(large & sign, sum, x.exponent - spare) : 0;
  }

  static Bits multiply(Bits a, Bits b) {
    const Bits negative = (a ^ b) & sign;
    const bool has_zero = (a & ~sign) == 0 || (b & ~sign) == 0;
    if ((a & ~sign) >= infinity || (b & ~sign) >= infinity)
      return is_nan(a) || is_nan(b) || has_zero ? nan : negative | infinity;
    if (has_zero) return negative;
    const Parts x = unpack(a);
    const Parts y = unpack(b);
    // The high word of the product, from half words.
    constexpr int half = width / 2;
    constexpr Bits mask = (Bits{1} << half) - 1;
    const Bits u = x.significand << spare;
    const Bits v = y.significand << spare;
    const Bits low = (u & mask) * (v & mask);
    const Bits middle = (u >> half) * (v & mask) + (u & mask) * (v >> half) + (low >> half);
    const Bits high = (u >> half) * (v >> half) + (middle >> half);
    return pack(negative, high | (((low | middle) & mask) != 0 ? 1 : 0),
                x.exponent + y.exponent - 2 * spare + width);
  }

  static Bits divide(Bits a, Bits b) {
    const Bits negative = (a ^ b) & sign;
    a &= ~sign;
    b &= ~sign;
    if (is_nan(a) || is_nan(b) || (a == b && (a == 0 || a == infinity))) return nan;
    if (a == infinity || b == 0) return negative | infinity;
    if (a == 0 || b == infinity) return negative;
    auto [rest, exponent] = unpack(a);
    const Parts y = unpack(b);
    Bits quotient = 0;
    for (int i = 0; i < fraction_bits + 4; ++i, rest <<= 1) {
      quotient <<= 1;
      if (rest >= y.significand) rest -= y.significand, quotient |= 1;
    }
    return pack(negative, quotient | (rest != 0 ? 1 : 0),
                exponent - y.exponent - fraction_bits - 3);
  }

  static Bits remainder(Bits a, Bits b) {
    if ((a & ~sign) >= infinity || is_nan(b) || (b & ~sign) == 0) return nan;
    if ((a & ~sign) < (b & ~sign)) return a;
    auto [rest, exponent] = unpack(a);
    const Parts y = unpack(b);
    for (;; --exponent, rest <<= 1) {
      if (rest >= y.significand) rest -= y.significand;
      if (exponent == y.exponent) return pack(a & sign, rest, exponent);
    }
  }

  /// One bit of the root at a time.
  static Bits root(Bits a) {
    if ((a & ~sign) == 0 || a == infinity) return a;
    if (a > infinity) return nan;
    auto [rest, exponent] = unpack(a);
    if (((exponent + fraction_bits) & 1) != 0) rest <<= 1, --exponent;
    rest <<= 2;
    Bits result = 0;
    for (Bits bit = one << 2; bit != 0; bit >>= 1, rest <<= 1) {
      if (2 * result + bit <= rest) rest -= 2 * result + bit, result += bit;
    }
    return pack(0, result << 1 | (rest != 0 ? 1 : 0),
                (exponent + fraction_bits) / 2 - fraction_bits - 3);
  }

  /// -1, 0 or 1; `unordered` if either is NaN.
  static int compare(Bits a, Bits b, int unordered) {
    if (is_nan(a) || is_nan(b)) return unordered;
    if (a == b || ((a | b) & ~sign) == 0) return 0;
    return (a < b) == (((a | b) & sign) == 0) ? -1 : 1;
  }

  /// To a whole number: down, to the nearest even or up, for a `direction` of -1, 0 or 1.
  static Bits round(Bits x, int direction) {
    constexpr Bits unit = Bits{bias} << fraction_bits;
    constexpr Bits no_fraction = unit + (Bits{fraction_bits} << fraction_bits);
    if ((x & ~sign) >= no_fraction) return x;
    const Bits negative = x & sign;
    Bits whole = add(add(x & ~sign, no_fraction), no_fraction | sign) | negative;
    if (direction != 0 && compare(x, whole, 0) == direction)
      whole = add(whole, direction < 0 ? unit | sign : unit);
    return whole | negative;
  }
};

using Single = SoftFloat<float, uint32_t, 23>;
using Double = SoftFloat<double, uint64_t, 52>;

}  // namespace kpack::routines
