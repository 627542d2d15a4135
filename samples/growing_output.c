/* Runs a pack whose one input is a count, and whose one output is as long as values make it.
 * Memory is found as the run asks for it. */
#include <kpack/host.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 64, MOST_BYTES = 1 << 30 };

typedef struct {
  void* data;
  int64_t size;
} Block;

static kpack_error error;

static void quit(const char* message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void check(kpack_status status) {
  char text[256];
  if (status != KPACK_OK) quit(kpack_error_text(&error, text, sizeof text));
}

/* As realloc does, this keeps the contents. */
static void enlarge(Block* block, int64_t size) {
  if (size <= block->size) return;
  const size_t rounded = ((size_t)size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  void* data = size <= MOST_BYTES ? aligned_alloc(ALIGNMENT, rounded) : NULL;
  if (data == NULL) quit("the run asks for too much memory");
  if (block->size > 0) memcpy(data, block->data, (size_t)block->size);
  free(block->data);
  *block = (Block){data, size};
}

static void provide_memory(kpack_context* context, Block* arena, Block* output) {
  int64_t arena_bytes;
  check(kpack_arena_size(context, KPACK_BOUND, &arena_bytes, &error));
  enlarge(arena, arena_bytes);
  check(kpack_bind_arena(context, arena->data, (size_t)arena->size, &error));

  kpack_tensor_info info;
  if (kpack_tensor(context, KPACK_OUTPUT, 0, KPACK_BOUND, &info, NULL) == KPACK_SIZE_UNKNOWN)
    return;
  enlarge(output, info.bytes);
  check(kpack_bind_output(context, 0, output->data, (size_t)output->size, &error));
}

int main(int argc, char** argv) {
  if (argc != 3) quit("usage: growing_output PACK COUNT");
  kpack_module* module;
  kpack_variant variant;
  kpack_context* context;
  Block memory = {0};
  Block arena = {0};
  Block output = {0};
  const int64_t count = strtoll(argv[2], NULL, 10);
  check(kpack_module_open(argv[1], &module, &error));
  check(kpack_module_select(module, NULL, &variant, &error));
  enlarge(&memory, (int64_t)variant.context_size);
  check(kpack_context_init(&variant, memory.data, variant.context_size, &context, &error));
  check(kpack_bind_input(context, 0, &count, sizeof count, &error));

  provide_memory(context, &arena, &output);
  kpack_status status = kpack_run(context, NULL, &error);
  for (; status == KPACK_NEEDS_MEMORY; status = kpack_resume(context, NULL, &error))
    provide_memory(context, &arena, &output);
  check(status);

  kpack_tensor_info info;
  check(kpack_tensor(context, KPACK_OUTPUT, 0, KPACK_ACTUAL, &info, &error));
  const int64_t* values = output.data;
  for (int64_t i = 0; values != NULL && info.dtype == KPACK_INT64 && i < info.bytes / 8; ++i)
    printf("%lld\n", (long long)values[i]);
  free(output.data);
  free(arena.data);
  free(memory.data);
  kpack_module_close(module);
  return 0;
}
