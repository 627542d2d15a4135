// How much stack a thread needs to run kernels.
#pragma once

#include "kpack/host.h"

namespace kpack {

/// For the runtime's own frames, the dynamic linker's, and a signal's, which holds every vector
/// register.
inline constexpr size_t stack_margin = 16 << 10;

/// For a thread that the runtime starts, whose stack also holds the program's thread-local
/// variables. Only the pages that are used take memory.
inline size_t thread_stack_bytes(uint32_t kernel_bytes) {
  constexpr size_t for_the_rest = 1 << 20;
  return (kernel_bytes > KPACK_DEFAULT_STACK_BYTES ? kernel_bytes : KPACK_DEFAULT_STACK_BYTES) +
         for_the_rest;
}

}  // namespace kpack
