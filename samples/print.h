#pragma once

#include <cstdio>
#include <kpack/types.hpp>

/// Prints the first `bytes` of a buffer of floats in host memory.
inline void print(const kpack::runtime::Buffer& buffer, size_t bytes) {
  for (size_t i = 0; i < bytes / sizeof(float); ++i)
    std::printf("%s%g", i > 0 ? " " : "", static_cast<float*>(buffer.data)[i]);
  std::printf("\n");
}
