/* A kernel with a frame of FRAME_BYTES, which it first touches at the far end. Each block copies
 * one int32 through it, slowly enough that other threads take a share. */
#include <kpack/abi.h>

#ifndef FRAME_BYTES
#define FRAME_BYTES 65536
#endif

int32_t deep(const kpack_kernel_args* args) {
  enum { count = FRAME_BYTES / sizeof(int32_t), steps = 8192, stride = count / steps };
  volatile int32_t frame[count];
  frame[0] = ((const int32_t*)args->addresses[0])[args->block_index];
  for (int i = stride; i < count; i += stride) frame[i] = frame[i - stride];
  ((int32_t*)args->addresses[1])[args->block_index] = frame[count - 1 - (count - 1) % stride];
  return 0;
}
