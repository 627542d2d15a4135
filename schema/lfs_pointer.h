#pragma once

#include <stddef.h>

namespace kpack {

/// Whether a file is the few lines that a clone without Git LFS has in place of a large file. The
/// compiler and the runtime both meet them.
inline bool is_lfs_pointer(const void* bytes, size_t size) {
  constexpr char start[] = "version https://git-lfs.github.com/spec/";
  constexpr size_t limit = 1024;  // The specification's.
  return size >= sizeof start && size < limit &&
         __builtin_memcmp(bytes, start, sizeof start - 1) == 0;
}

}  // namespace kpack
