// What this machine can do at best, to hold a profile against.
#pragma once

#include <cstddef>

namespace kpack::cli {

/// A bare loop of float32 multiply-adds on the widest vectors, on all the threads at once.
double peak_gflop_per_s(unsigned threads);

/// `memcpy`, counting what it reads and what it writes, which come to `bytes` on all the threads.
double peak_gb_per_s(size_t bytes, unsigned threads);

}  // namespace kpack::cli
