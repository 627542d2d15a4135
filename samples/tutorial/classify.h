/* Runs the model on a square wave. The same code serves a program and firmware. */
#ifndef CLASSIFY_H_
#define CLASSIFY_H_

#include <kpack/kpack.h>

#include "waves_pack.h"

enum {
  SAMPLES = WAVES_INPUT_0_BYTES / sizeof(float),
  KINDS = WAVES_OUTPUT_0_BYTES / sizeof(float),
};

/* Returns 0, or 1 with `error` filled in. */
static int classify(const kpack_variant* variant, float chances[KINDS], kpack_error* error) {
  static _Alignas(8) char memory[WAVES_CONTEXT_BYTES];
  static _Alignas(WAVES_ARENA_ALIGNMENT) char arena[WAVES_ARENA_BYTES];
  static float wave[SAMPLES];
  for (int i = 0; i < SAMPLES; ++i) wave[i] = i % 16 < 8 ? 1 : -1;

  kpack_context* context;
  return kpack_context_init(variant, memory, sizeof memory, &context, error) ||
         kpack_bind_input(context, 0, wave, sizeof wave, error) ||
         kpack_bind_output(context, 0, chances, KINDS * sizeof(float), error) ||
         kpack_bind_arena(context, arena, sizeof arena, error) || kpack_run(context, NULL, error);
}

#endif /* CLASSIFY_H_ */
