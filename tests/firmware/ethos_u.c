/* Firmware that runs a model from Vela, with a stand-in for the NPU's driver. Like the NPU, that
 * reads and writes only the scratch buffer. It prints the sum of each thing that it is handed. */
#include <kpack/external.h>

#include "../../samples/firmware/board.h"

extern const uint8_t test_pack[];

enum Operand { COMMANDS, WEIGHTS, IMAGE, SCORES, SCRATCH };
enum { IMAGE_BYTES = 96 * 96, ARENA_BYTES = 160 << 10 };

static int32_t input_offset, output_offset, sizes[IMAGE + 1];

static void print(int32_t number) {
  board_print_number(number);
  board_print("\n");
}

static int32_t sum(const uint8_t* bytes, int32_t count) {
  int32_t total = 0;
  while (count-- > 0) total += *bytes++;
  return total;
}

static int32_t prepare(void* self, const kpack_context* context, uint32_t kernel) {
  (void)self;
  kpack_attribute attribute;
  for (uint32_t i = 0; !kpack_kernel_attribute(context, kernel, i, &attribute); ++i) {
    if (!__builtin_strcmp(attribute.name, "input_offsets"))
      input_offset = (int32_t)attribute.integers[0];
    if (!__builtin_strcmp(attribute.name, "output_offsets"))
      output_offset = (int32_t)attribute.integers[0];
  }
  for (uint32_t i = 0; i <= IMAGE; ++i) {
    kpack_tensor_info info;
    if (kpack_kernel_tensor(context, kernel, KPACK_INPUT, i, KPACK_ACTUAL, &info, NULL)) return 1;
    sizes[i] = (int32_t)info.bytes;
  }
  print(input_offset);
  print(output_offset);
  return 0;
}

/* The two scores are the first and the last pixel. */
static int32_t execute(void* self, const kpack_launch_task* launch) {
  (void)self;
  void* const* operands = kpack_launch_addresses(launch);
  for (int i = 0; i <= IMAGE; ++i) print(sum(operands[i], sizes[i]));
  print((int32_t)(((uintptr_t)operands[COMMANDS] | (uintptr_t)operands[WEIGHTS] |
                   (uintptr_t)operands[SCRATCH]) %
                  16));
  uint8_t* scratch = operands[SCRATCH];
  const uint8_t* image = operands[IMAGE];
  for (int i = 0; i < IMAGE_BYTES; ++i) scratch[input_offset + i] = image[i];
  const uint8_t last = scratch[input_offset + IMAGE_BYTES - 1];
  scratch[output_offset] = scratch[input_offset];
  scratch[output_offset + 1] = last;
  for (int i = 0; i < 2; ++i) ((uint8_t*)operands[SCORES])[i] = scratch[output_offset + i];
  return 0;
}

int main(void) {
  static const kpack_cpu cpu = {KPACK_ARM_M, ~0ULL};
  static const kpack_external driver = {.op = "ethos-u", .prepare = prepare, .execute = execute};
  static _Alignas(64) uint8_t memory[1024], arena[ARENA_BYTES], image[IMAGE_BYTES], scores[2];
  for (int i = 0; i < IMAGE_BYTES; ++i) image[i] = (uint8_t)((i + 7) % 251);
  kpack_pack pack;
  kpack_variant variant;
  kpack_context* context;
  print(kpack_open(&pack, test_pack, 1 << 20, NULL) ||
        kpack_select(&pack, NULL, cpu, &variant, NULL) ||
        kpack_context_init(&variant, memory, sizeof memory, &context, NULL) ||
        kpack_bind_externals(context, &driver, 1, NULL) ||
        kpack_bind_input(context, 0, image, sizeof image, NULL) ||
        kpack_bind_output(context, 0, scores, sizeof scores, NULL) ||
        kpack_bind_arena(context, arena, sizeof arena, NULL) || kpack_run(context, NULL, NULL));
  print(scores[0]);
  print(scores[1]);
  return 0;
}
