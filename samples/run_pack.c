/* Runs a pack's only entry through the C API, on the float32 inputs 0, 0.25, 0.5, ...
 * It links the runtime and libc, and nothing else. */
#include <kpack/host.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static kpack_error error;

static void check(kpack_status status) {
  if (status == KPACK_OK) return;
  char text[256];
  fprintf(stderr, "%s\n", kpack_error_text(&error, text, sizeof text));
  exit(1);
}

/* Every buffer comes from one block, as it might in firmware. */
static void* take(int64_t bytes) {
  static _Alignas(64) char memory[64 << 20];
  static size_t used;
  void* start = memory + used;
  used += ((size_t)bytes + 63) / 64 * 64;
  if (used <= sizeof memory) return start;
  fprintf(stderr, "the entry needs more memory than this sample has\n");
  exit(1);
}

int main(int argc, char** argv) {
  const int skips_weights = argc == 3 && strcmp(argv[2], "--no-verify") == 0;
  if (argc != 2 && !skips_weights) {
    fprintf(stderr, "usage: run_pack PACK [--no-verify]\n");
    return 2;
  }
  kpack_module* module;
  kpack_variant variant;
  kpack_context* context;
  check(kpack_module_open(argv[1], &module, &error));
  if (!skips_weights) check(kpack_verify(kpack_module_pack(module), &error));
  check(kpack_module_select(module, NULL, &variant, &error));
  check(kpack_check_stack(&variant, &error));
  check(kpack_context_init(&variant, take((int64_t)variant.context_size), variant.context_size,
                           &context, &error));

  kpack_tensor_info info;
  for (uint32_t i = 0; i < variant.input_count; ++i) {
    check(kpack_tensor(context, KPACK_INPUT, i, KPACK_ACTUAL, &info, &error));
    float* values = take(info.bytes);
    for (int64_t k = 0; info.dtype == KPACK_FLOAT32 && k < info.bytes / 4; ++k)
      values[k] = 0.25f * (float)k;
    check(kpack_bind_input(context, i, values, (size_t)info.bytes, &error));
  }
  float** outputs = take(variant.output_count * (int64_t)sizeof(float*));
  for (uint32_t i = 0; i < variant.output_count; ++i) {
    check(kpack_tensor(context, KPACK_OUTPUT, i, KPACK_BOUND, &info, &error));
    outputs[i] = take(info.bytes);
    check(kpack_bind_output(context, i, outputs[i], (size_t)info.bytes, &error));
  }
  int64_t arena_bytes;
  check(kpack_arena_size(context, KPACK_BOUND, &arena_bytes, &error));
  check(kpack_bind_arena(context, take(arena_bytes), (size_t)arena_bytes, &error));

  check(kpack_run(context, NULL, &error));

  for (uint32_t i = 0; i < variant.output_count; ++i) {
    check(kpack_tensor(context, KPACK_OUTPUT, i, KPACK_ACTUAL, &info, &error));
    printf("%s:", info.name);
    for (int64_t k = 0; info.dtype == KPACK_FLOAT32 && k < info.bytes / 4; ++k)
      printf(" %.4f", outputs[i][k]);
    printf("\n");
  }
  kpack_module_close(module);
  return 0;
}
