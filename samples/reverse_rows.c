/* A kernel of the user's own: reverses each row of a float32 [2, 4] tensor, a row to a block.
 * It may call nothing, and have no writable data and no pointers in its data. */
#include <kpack/abi.h>

int32_t reverse_rows(const kpack_kernel_args* args) {
  enum { width = 4 };
  const uintptr_t start = (uintptr_t)args->block_index * width;
  const float* x = (const float*)args->addresses[0] + start;
  float* y = (float*)args->addresses[1] + start;
  for (int i = 0; i < width; ++i) y[i] = x[width - 1 - i];
  return 0;
}
