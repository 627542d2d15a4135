/* A program with the pack linked into it. */
#include <kpack/host.h>
#include <stdio.h>

#include "classify.h"

int main(void) {
  kpack_module* module;
  kpack_variant variant;
  kpack_error error;
  float chances[KINDS];
  if (kpack_module_wrap(waves_pack, sizeof waves_pack, &module, &error) ||
      kpack_module_select(module, NULL, &variant, &error) || classify(&variant, chances, &error)) {
    char text[256];
    fprintf(stderr, "%s\n", kpack_error_text(&error, text, sizeof text));
    return 1;
  }
  printf("sine, square, sawtooth, in percent:");
  for (int i = 0; i < KINDS; ++i) printf(" %.0f", 100 * chances[i]);
  printf("\n");
  kpack_module_close(module);
  return 0;
}
