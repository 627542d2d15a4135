/* Prints whether the runtime that it is linked with would run a pack's entry on an Ascend chip. */
#include <stdio.h>

#include "kpack/host.h"

int main(int count, char** arguments) {
  static _Alignas(64) char bytes[1 << 16];
  FILE* file = count == 3 ? fopen(arguments[1], "rb") : NULL;
  if (file == NULL) return 2;
  const size_t size = fread(bytes, 1, sizeof bytes, file);
  fclose(file);

  kpack_pack pack;
  kpack_variant variant;
  kpack_error error;
  if (kpack_open(&pack, bytes, size, &error) != KPACK_OK) return 1;
  const kpack_status status =
      kpack_select_ascend(&pack, NULL, arguments[2], kpack_host_cpu(), &variant, &error);
  if (status != KPACK_OK && status != KPACK_UNSUPPORTED_TARGET) return 1;
  puts(status == KPACK_OK ? "selected" : "refused");
  return 0;
}
