/* Runs one job through the C API, on any system. The job comes on the standard input, and the
 * result goes to the standard output, both in binary. test_hosts.py writes and reads them. */
#include <kpack/host.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

typedef struct Job {
  char path[1024];
  char entry[64];
  uint32_t threads; /* 0 for no pool */
  uint32_t copies;  /* whether to open the pack as a signed one is */
} Job;

static kpack_error error;

static void check(kpack_status status) {
  if (status == KPACK_OK) return;
  char text[256];
  fprintf(stderr, "status %d: %s", status, kpack_error_text(&error, text, sizeof text));
  exit(1);
}

static void receive(void* bytes, size_t size) {
  if (fread(bytes, 1, size, stdin) != size) exit(2);
}

static void* take(int64_t bytes) {
  static _Alignas(64) char memory[16 << 20];
  static size_t used;
  void* start = memory + used;
  used += ((size_t)bytes + 63) / 64 * 64;
  if (used > sizeof memory) exit(2);
  return start;
}

static int trust(void* self, const uint8_t* signature, const uint8_t* message, size_t size) {
  (void)self, (void)signature, (void)message, (void)size;
  return 0;
}

/* Gives the outputs' buffers. */
static void** bind_all(const kpack_variant* variant, kpack_context* context) {
  kpack_shape* shapes = take(variant->input_count * (int64_t)sizeof *shapes);
  receive(shapes, variant->input_count * sizeof *shapes);
  check(kpack_resize(context, shapes, variant->input_count, &error));
  kpack_tensor_info info;
  for (uint32_t i = 0; i < variant->input_count; ++i) {
    check(kpack_tensor(context, KPACK_INPUT, i, KPACK_ACTUAL, &info, &error));
    void* data = take(info.bytes);
    receive(data, (size_t)info.bytes);
    check(kpack_bind_input(context, i, data, (size_t)info.bytes, &error));
  }
  void** outputs = (void**)take(variant->output_count * (int64_t)sizeof(void*));
  for (uint32_t i = 0; i < variant->output_count; ++i) {
    check(kpack_tensor(context, KPACK_OUTPUT, i, KPACK_BOUND, &info, &error));
    outputs[i] = take(info.bytes);
    check(kpack_bind_output(context, i, outputs[i], (size_t)info.bytes, &error));
  }
  int64_t arena_bytes = 0;
  check(kpack_arena_size(context, KPACK_BOUND, &arena_bytes, &error));
  check(kpack_bind_arena(context, take(arena_bytes), (size_t)arena_bytes, &error));
  return outputs;
}

int main(void) {
#ifdef _WIN32
  _setmode(_fileno(stdin), _O_BINARY);
  _setmode(_fileno(stdout), _O_BINARY);
#endif
  Job job;
  receive(&job, sizeof job);
  const kpack_hooks hooks = {.check_signature = job.copies ? trust : NULL};
  kpack_module* module = NULL;
  kpack_variant variant;
  kpack_context* context = NULL;
  kpack_pool* pool = NULL;
  check(kpack_module_open_with_hooks(job.path, &hooks, &module, &error));
  check(kpack_verify(kpack_module_pack(module), &error));
  check(kpack_module_select(module, job.entry[0] ? job.entry : NULL, &variant, &error));
  check(kpack_check_stack(&variant, &error));
  check(kpack_context_init(&variant, take((int64_t)variant.context_size), variant.context_size,
                           &context, &error));
  void** outputs = bind_all(&variant, context);
  if (job.threads > 0) check(kpack_pool_create(job.threads, &pool, &error));
  /* Often enough that every thread gets blocks. */
  for (int i = 0; i < (job.threads > 1 ? 30 : 1); ++i)
    check(kpack_run(context, pool ? kpack_pool_executor(pool) : NULL, &error));

  puts(variant.target);
  for (uint32_t i = 0; i < variant.output_count; ++i) {
    kpack_tensor_info info;
    check(kpack_tensor(context, KPACK_OUTPUT, i, KPACK_ACTUAL, &info, &error));
    fwrite(outputs[i], 1, (size_t)info.bytes, stdout);
  }
  kpack_pool_destroy(pool);
  kpack_module_close(module);
  return 0;
}
