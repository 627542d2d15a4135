/* Runs an embedded pack with static buffers, all sized by its header. */
#include <kpack/host.h>
#include <stdio.h>

#include "classify_pack.h"

static _Alignas(8) char context_memory[CLASSIFY_CONTEXT_BYTES];
static _Alignas(CLASSIFY_ARENA_ALIGNMENT) char arena[CLASSIFY_ARENA_BYTES];
static float input[CLASSIFY_INPUT_0_BYTES / sizeof(float)] = {0, .25f,  .5f,  .75f,
                                                              1, 1.25f, 1.5f, 1.75f};
static float output[CLASSIFY_OUTPUT_0_BYTES / sizeof(float)];

int main(void) {
  kpack_module* module;
  kpack_variant variant;
  kpack_context* context;
  kpack_error error;
  if (kpack_module_wrap(classify_pack, sizeof classify_pack, &module, &error) ||
      kpack_module_select(module, CLASSIFY_ENTRY_NAME, &variant, &error) ||
      kpack_context_init(&variant, context_memory, sizeof context_memory, &context, &error) ||
      kpack_bind_input(context, 0, input, sizeof input, &error) ||
      kpack_bind_output(context, 0, output, sizeof output, &error) ||
      kpack_bind_arena(context, arena, sizeof arena, &error) || kpack_run(context, NULL, &error)) {
    char text[256];
    fprintf(stderr, "%s\n", kpack_error_text(&error, text, sizeof text));
    return 1;
  }
  for (size_t i = 0; i < sizeof output / sizeof *output; ++i) printf("%f\n", output[i]);
  kpack_module_close(module);
  return 0;
}
