#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <unordered_set>

namespace kpack {

/// 128 bits that stand for the structure of an IR node. Nodes with one fingerprint are equal, which
/// makes comparing them constant time, however much they share.
struct Fingerprint {
  uint64_t low = 0x243f6a8885a308d3;
  uint64_t high = 0x13198a2e03707344;

  Fingerprint& add(uint64_t value) {
    low = scramble(low ^ value);
    high = scramble(high + value * 0x9e3779b97f4a7c15 + low);
    return *this;
  }
  Fingerprint& add(const Fingerprint& other) { return add(other.low).add(other.high); }
  bool operator==(const Fingerprint&) const = default;

  struct Hash {
    size_t operator()(const Fingerprint& print) const { return print.high; }
  };

 private:
  static uint64_t scramble(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
  }
};

/// For look-up only: their order means nothing, and must never reach the output.
template <typename Value>
using FingerprintMap = std::unordered_map<Fingerprint, Value, Fingerprint::Hash>;
using FingerprintSet = std::unordered_set<Fingerprint, Fingerprint::Hash>;

}  // namespace kpack
