/* Firmware for a Cortex-M4 with the pack linked into its flash. */
#include "../firmware/board.h"
#include "classify.h"

int main(void) {
  const kpack_cpu cpu = {KPACK_ARM_M,
                         KPACK_FEATURE_ARM_THUMB2 | KPACK_FEATURE_ARM_DSP | KPACK_FEATURE_ARM_FP};
  kpack_pack pack;
  kpack_variant variant;
  kpack_error error;
  float chances[KINDS];
  if (kpack_open(&pack, waves_pack, sizeof waves_pack, &error) ||
      kpack_select(&pack, NULL, cpu, &variant, &error) || classify(&variant, chances, &error)) {
    char text[128];
    board_print(kpack_error_text(&error, text, sizeof text));
    return 1;
  }
  board_print("sine, square, sawtooth, in percent:");
  for (int i = 0; i < KINDS; ++i) {
    board_print(" ");
    board_print_number((int32_t)(100 * chances[i] + 0.5f));
  }
  board_print("\n");
  return 0;
}
