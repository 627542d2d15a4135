/* Firmware that makes each of the core's calls on a painted stack, and prints how deep it went. It
 * borrows the sample's start-up code and console. The pack's one entry has a symbolic dim and an
 * external op with attributes, which is as deep as an index gets. */
#include <kpack/external.h>

#include "../../samples/firmware/board.h"

extern const uint8_t test_pack[];

enum { PAINT = 0x5a5a5a5a, PAINTED_WORDS = 1024 };

/* Everything is static, so that only the call moves the stack pointer. */
static kpack_pack pack;
static kpack_variant variant;
static kpack_context* context;
static kpack_error error;
static kpack_tensor_info info;
static kpack_quantization quantization;
static kpack_attribute attribute;
static int64_t bytes;
static uint32_t cursor;
static size_t used;
static void* place;
static char text[128];
static _Alignas(64) uint8_t memory[1024], tasks[1024], arena[1024], input[64], output[64];

static void report(const char* call, int depth, bool is_right) {
  board_print_number(is_right ? depth : -1);
  board_print(" ");
  board_print(call);
  board_print("\n");
}

#define MEASURE(condition)                                    \
  do {                                                        \
    volatile uint32_t* top;                                   \
    __asm__ volatile("mov %0, sp" : "=r"(top));               \
    for (int i = 1; i <= PAINTED_WORDS; ++i) top[-i] = PAINT; \
    const bool is_right = (condition);                        \
    int words = PAINTED_WORDS;                                \
    while (words > 0 && top[-words] == PAINT) --words;        \
    report(#condition, 4 * words, is_right);                  \
  } while (0)

static int32_t do_nothing(void* self, const kpack_launch_task* launch) {
  (void)self, (void)launch;
  return 0;
}

int main(void) {
  static const kpack_cpu cpu = {KPACK_ARM_M, ~0ULL};
  static const kpack_external external = {.op = "Pad", .execute = do_nothing};
  static const kpack_shape shape = {1, {4}};
  static const kpack_shape too_long = {1, {99}};
  static const kpack_hooks hooks;
  static const kpack_observer observer;
  const size_t slot = 1 << 20;
  MEASURE(!kpack_open(&pack, test_pack, slot, &error));
  MEASURE(kpack_open(&pack, test_pack, 100, &error) == KPACK_DAMAGED);
  MEASURE(!kpack_open_with_hooks(&pack, test_pack, slot, &hooks, &error));
  MEASURE(!kpack_verify(&pack, &error));
  MEASURE(kpack_pack_size(&pack) && kpack_entry_count(&pack) && kpack_entry_name(&pack, 0));
  MEASURE(!kpack_select(&pack, NULL, cpu, &variant, &error));
  MEASURE(!kpack_context_init(&variant, memory, sizeof memory, &context, &error));
  MEASURE(kpack_resize(context, &too_long, 1, &error) == KPACK_BAD_SHAPE);
  MEASURE(kpack_error_text(&error, text, sizeof text));
  MEASURE(!kpack_resize(context, &shape, 1, &error));
  MEASURE((kpack_set_seed(context, 1), true));
  MEASURE(!kpack_tensor(context, KPACK_OUTPUT, 0, KPACK_BOUND, &info, &error));
  MEASURE(!kpack_tensor_quantization(context, KPACK_INPUT, 0, &quantization, &error));
  MEASURE(!kpack_kernel_tensor(context, 0, KPACK_INPUT, 0, KPACK_BOUND, &info, &error));
  MEASURE(!kpack_arena_size(context, KPACK_BOUND, &bytes, &error));
  MEASURE(!kpack_kernel_attribute(context, 0, 0, &attribute));
  MEASURE(*kpack_kernel_attribute_string(context, 0, 0, 0) == 'e');
  MEASURE(!kpack_bind_externals(context, &external, 1, &error));
  MEASURE(!kpack_bind_input(context, 0, input, sizeof input, &error));
  MEASURE(kpack_run(context, NULL, &error) == KPACK_BUFFER_TOO_SMALL);
  MEASURE(!kpack_bind_output(context, 0, output, sizeof output, &error));
  MEASURE(!kpack_bind_arena(context, arena, sizeof arena, &error));
  MEASURE(kpack_bind_shared(context, KPACK_INPUT, 0, &place, &error) == KPACK_NOT_FOUND);
  MEASURE(!kpack_region_name(&variant, 0) && !kpack_region_size(&variant, 0));
  MEASURE(kpack_bind_regions(context, NULL, kpack_region_count(&variant), &error));
  MEASURE(!kpack_bind_state(context, NULL, kpack_state_size(&variant), &error));
  MEASURE(!kpack_reset_state(context, &error));
  MEASURE(kpack_state_length(context, &bytes, &error) == KPACK_NOT_FOUND);
  MEASURE(kpack_cut_state(context, 0, &error) == KPACK_NOT_FOUND);
  MEASURE(!kpack_run(context, NULL, &error));
  MEASURE(!kpack_run_observed(context, NULL, &observer, &error));
  MEASURE(kpack_generate_size(context, 0));
  MEASURE(!kpack_begin(context, &error));
  MEASURE(!kpack_generate(context, 0, &cursor, tasks, sizeof tasks, &used, &error));
  MEASURE(!kpack_execute((kpack_task*)tasks, NULL, &error));
  MEASURE(kpack_launch_addresses((kpack_launch_task*)tasks));
  MEASURE(!kpack_advance(context, &error));
  return 0;
}
