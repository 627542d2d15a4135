/* The least firmware that opens, selects and runs a pack. It is linked to be measured. */
#include <kpack/kpack.h>

extern const uint8_t slot[];
static _Alignas(64) uint8_t arena[4096], memory[256], input[640], output[640];

int main(void) {
  const kpack_cpu cpu = {KPACK_ARM_M, KPACK_FEATURE_ARM_THUMB2 | KPACK_FEATURE_ARM_DSP};
  kpack_pack pack;
  kpack_variant variant;
  kpack_context* context;
  return kpack_open(&pack, slot, 1 << 20, NULL) || kpack_select(&pack, NULL, cpu, &variant, NULL) ||
         kpack_context_init(&variant, memory, sizeof memory, &context, NULL) ||
         kpack_bind_input(context, 0, input, sizeof input, NULL) ||
         kpack_bind_output(context, 0, output, sizeof output, NULL) ||
         kpack_bind_arena(context, arena, sizeof arena, NULL) || kpack_run(context, NULL, NULL);
}
