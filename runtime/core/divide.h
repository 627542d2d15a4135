#pragma once

#include <stddef.h>
#include <stdint.h>

namespace kpack::core {

/// `b` is from 1 to 2^63. On a 32-bit processor, `a / b` would link a routine ten times this size.
[[gnu::noinline]] inline uint64_t divide(uint64_t a, uint64_t b) {
  if (static_cast<size_t>(a | b) == (a | b)) return static_cast<size_t>(a) / static_cast<size_t>(b);
  uint64_t remainder = 0;
  for (int step = 0; step < 64; ++step) {
    remainder = remainder << 1 | a >> 63;
    a <<= 1;
    if (remainder >= b) {
      remainder -= b;
      a |= 1;
    }
  }
  return a;
}

}  // namespace kpack::core
