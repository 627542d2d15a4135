/* Firmware whose arena lies in two memories. It prints the statuses of three misuses, then the
 * model's outputs for 1, 2, 3 and 4, and then the same from an arena in one piece. */
#include <kpack/kpack.h>

#include "../../samples/firmware/board.h"

extern const uint8_t test_pack[];

enum { COUNT = 4 };

static _Alignas(64) uint8_t memory[512], sram[256], tcm[128], arena[512];
static kpack_context* context;

static void print(int number) {
  board_print_number(number);
  board_print(" ");
}

static void run(void) {
  void *input, *output;
  if (kpack_bind_shared(context, KPACK_INPUT, 0, &input, NULL) ||
      kpack_bind_shared(context, KPACK_OUTPUT, 0, &output, NULL))
    return;
  for (int i = 0; i < COUNT; ++i) ((int32_t*)input)[i] = i + 1;
  if (kpack_run(context, NULL, NULL)) return;
  for (int i = 0; i < COUNT; ++i) print(((int32_t*)output)[i]);
}

int main(void) {
  const kpack_cpu cpu = {KPACK_ARM_M, ~0ULL};
  kpack_pack pack;
  kpack_variant variant;
  if (kpack_open(&pack, test_pack, 1 << 20, NULL) ||
      kpack_select(&pack, NULL, cpu, &variant, NULL) ||
      kpack_context_init(&variant, memory, sizeof memory, &context, NULL))
    return 0;

  const size_t needed = kpack_region_size(&variant, 0);
  kpack_region regions[] = {{.data = tcm, .size = needed - 1}, {.data = sram, .size = sizeof sram}};
  print(kpack_bind_regions(context, regions, 1, NULL));
  print(kpack_bind_regions(context, regions, 2, NULL));
  regions[0] = (kpack_region){.data = tcm + 4, .size = needed};
  print(kpack_bind_regions(context, regions, 2, NULL));
  regions[0].data = tcm;
  if (!kpack_bind_regions(context, regions, kpack_region_count(&variant), NULL)) run();

  regions[0].size = regions[1].size = 0;
  if (!kpack_bind_arena(context, arena, sizeof arena, NULL)) run();
  return 0;
}
