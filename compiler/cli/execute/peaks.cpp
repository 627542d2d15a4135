#include "compiler/cli/execute/peaks.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <functional>
#include <future>
#include <vector>

namespace kpack::cli {
namespace {

constexpr size_t page = 4096;

/// Billions of units a second: the median of a few turns. `work` gives the units that it did.
double rate_of(const std::function<double()>& work) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds turn(4);
  std::vector<double> rates;
  while (rates.size() < 9) {
    const Clock::time_point start = Clock::now();
    double units = 0;
    while (Clock::now() - start < turn) units += work();
    rates.push_back(units / std::chrono::duration<double, std::nano>(Clock::now() - start).count());
  }
  std::ranges::sort(rates);
  return rates[rates.size() / 2];
}

double total_on(unsigned threads, const std::function<double()>& measure) {
  std::vector<std::future<double>> others;
  while (others.size() + 1 < threads) others.push_back(std::async(std::launch::async, measure));
  double total = measure();
  for (std::future<double>& other : others) total += other.get();
  return total;
}

using Floats4 [[gnu::vector_size(16)]] = float;
using Floats8 [[gnu::vector_size(32)]] = float;
using Floats16 [[gnu::vector_size(64)]] = float;

template <typename Vector>
[[gnu::always_inline]] inline double multiply_adds() {
  constexpr size_t lanes = sizeof(Vector) / sizeof(float);
  constexpr int steps = 10'000;
  constexpr int chains = 12;  // More than the units' number times their latency.
  volatile float unknown = 0.5F;
  const Vector half = Vector{} + unknown;
  Vector sums[chains];
  for (Vector& sum : sums) sum = Vector{} + unknown;
  for (int step = 0; step < steps; ++step) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * half + half;
  }
  for (const Vector& sum : sums) {
    for (size_t lane = 0; lane < lanes; ++lane) unknown = sum[lane];
  }
  return 2.0 * steps * chains * lanes;
}

#if defined(__x86_64__)
[[gnu::target("avx512f")]] double avx512_multiply_adds() { return multiply_adds<Floats16>(); }
[[gnu::target("avx2,fma")]] double avx2_multiply_adds() { return multiply_adds<Floats8>(); }
#endif

double widest_multiply_adds() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return avx512_multiply_adds();
  if (__builtin_cpu_supports("fma")) return avx2_multiply_adds();
#endif
  return multiply_adds<Floats4>();
}

}  // namespace

double peak_gflop_per_s(unsigned threads) {
  return total_on(threads, [] { return rate_of(widest_multiply_adds); });
}

double peak_gb_per_s(size_t bytes, unsigned threads) {
  const size_t size = std::max<size_t>(bytes / 2 / threads, 1);
  const size_t repeats = (size_t{1} << 16) / size + 1;  // Reading the clock must not count.
  return total_on(threads, [&] {
    // Some processors copy ten times slower if the two ends are at nearly one place in their pages.
    const size_t distance = size / page * page + page + page / 2;
    std::vector<char> from(distance + size, 1);
    char* volatile target = from.data() + distance;
    return rate_of([&] {
      for (size_t i = 0; i < repeats; ++i) std::memcpy(target, from.data(), size);
      return static_cast<double>(2 * size * repeats);
    });
  });
}

}  // namespace kpack::cli
