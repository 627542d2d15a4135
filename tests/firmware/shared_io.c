/* Firmware with no buffers but its arena. It feeds a quantised model the reals -1, 0, 1 and 2, and
 * prints the reals that come out. Before those it prints the statuses of two misuses. */
#include <kpack/kpack.h>

#include "../../samples/firmware/board.h"

extern const uint8_t test_pack[];

enum { COUNT = 4 };

static _Alignas(64) uint8_t memory[512], arena[1024], copy[8192];

static void print(int number) {
  board_print_number(number);
  board_print(" ");
}

int main(void) {
  const kpack_cpu cpu = {KPACK_ARM_M,
                         KPACK_FEATURE_ARM_THUMB2 | KPACK_FEATURE_ARM_DSP | KPACK_FEATURE_ARM_FP};
  kpack_error error;
  kpack_pack pack;
  kpack_variant variant;
  kpack_context* context;
  kpack_quantization in, out;
  void *input, *output;
  char text[128];

  for (size_t i = 0; i < sizeof copy; ++i) copy[i] = test_pack[i];
  copy[100] ^= 1; /* in the index */
  print(kpack_open(&pack, copy, sizeof copy, &error));

  if (kpack_open(&pack, test_pack, sizeof copy, &error) ||
      kpack_select(&pack, NULL, cpu, &variant, &error) ||
      kpack_context_init(&variant, memory, sizeof memory, &context, &error))
    goto failed;
  print(kpack_bind_shared(context, KPACK_INPUT, 0, &input, &error));
  if (kpack_bind_arena(context, arena, sizeof arena, &error) ||
      kpack_bind_shared(context, KPACK_INPUT, 0, &input, &error) ||
      kpack_bind_shared(context, KPACK_OUTPUT, 0, &output, &error) ||
      kpack_tensor_quantization(context, KPACK_INPUT, 0, &in, &error) ||
      kpack_tensor_quantization(context, KPACK_OUTPUT, 0, &out, &error))
    goto failed;

  for (int i = 0; i < COUNT; ++i)
    ((int8_t*)input)[i] = (int8_t)((i - 1) / in.scale + in.zero_point);
  if (kpack_run(context, NULL, &error)) goto failed;
  for (int i = 0; i < COUNT; ++i) print((int)(out.scale * (((int8_t*)output)[i] - out.zero_point)));
  return 0;

failed:
  board_print(kpack_error_text(&error, text, sizeof text));
  return 0;
}
