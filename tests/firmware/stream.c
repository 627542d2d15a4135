/* Firmware that streams numbers through a model with state, which it saves, cuts and resets. It
 * prints the statuses of two misuses, and then each result. */
#include <kpack/kpack.h>

#include "../../samples/firmware/board.h"

extern const uint8_t test_pack[];

typedef struct {
  _Alignas(64) uint8_t bytes[256];
} State;

static _Alignas(64) uint8_t memory[1024], arena[1024];
static State state, saved;
static kpack_context* context;
static int32_t input, output;

static void print(int number) {
  board_print_number(number);
  board_print(" ");
}

/* Prints the result, or the status with its sign turned. */
static void feed(int32_t number) {
  input = number;
  const kpack_status status = kpack_run(context, NULL, NULL);
  print(status == KPACK_OK ? output : -(int)status);
}

int main(void) {
  const kpack_cpu cpu = {KPACK_ARM_M,
                         KPACK_FEATURE_ARM_THUMB2 | KPACK_FEATURE_ARM_DSP | KPACK_FEATURE_ARM_FP};
  kpack_pack pack;
  kpack_variant variant;
  if (kpack_open(&pack, test_pack, 1 << 20, NULL) ||
      kpack_select(&pack, NULL, cpu, &variant, NULL) ||
      kpack_context_init(&variant, memory, sizeof memory, &context, NULL) ||
      kpack_bind_arena(context, arena, sizeof arena, NULL) ||
      kpack_bind_input(context, 0, &input, sizeof input, NULL) ||
      kpack_bind_output(context, 0, &output, sizeof output, NULL))
    return 0;
  feed(1);
  const size_t size = kpack_state_size(&variant);
  print(-(int)kpack_bind_state(context, &state, size - 1, NULL));
  for (size_t i = 0; i < sizeof state; ++i) state.bytes[i] = 0x5a;
  if (kpack_bind_state(context, &state, size, NULL) || kpack_reset_state(context, NULL)) return 0;

  feed(1);
  feed(20);
  saved = state;
  feed(300);
  feed(4000); /* past the bound */
  if (kpack_cut_state(context, 1, NULL)) return 0;
  feed(50);
  if (kpack_bind_state(context, &saved, size, NULL)) return 0;
  feed(600);
  if (kpack_reset_state(context, NULL)) return 0;
  feed(7);
  return 0;
}
