/* Written against the first C API. It must always build and run as it is, so never edit it. */
#include <kpack/ed25519.h>
#include <kpack/external.h>
#include <kpack/host.h>
#include <stdio.h>
#include <stdlib.h>

/* What programs that are already built rely on, where a pointer has 64 bits. */
#define LAYOUT(type, size, last, offset) \
  _Static_assert(sizeof(type) == size && offsetof(type, last) == offset, #type)
LAYOUT(kpack_kernel_args, 48, dims, 40);
LAYOUT(kpack_error, 48, values, 24);
LAYOUT(kpack_pack, 32, bytes, 0);
LAYOUT(kpack_hooks, 48, synchronize_code, 16);
LAYOUT(kpack_cpu, 16, features, 8);
LAYOUT(kpack_variant, 112, context_size, 56);
LAYOUT(kpack_shape, 136, dims, 8);
LAYOUT(kpack_tensor_info, 160, bytes, 152);
LAYOUT(kpack_kernel_info, 56, operations, 48);
LAYOUT(kpack_executor, 16, self, 8);
LAYOUT(kpack_buffer, 16, size, 8);
LAYOUT(kpack_task, 8, size, 4);
LAYOUT(kpack_launch_task, 48, constant_offsets, 40);
LAYOUT(kpack_memset_task, 32, on_device, 28);
LAYOUT(kpack_memcpy_task, 40, from_device, 33);
LAYOUT(kpack_event_task, 12, event, 8);
LAYOUT(kpack_external, 56, execute, 48);
LAYOUT(kpack_attribute, 40, string_count, 36);
_Static_assert(KPACK_UNTRUSTED == 16 && KPACK_BFLOAT16 == 16 && KPACK_RISCV32 == 4 &&
                   KPACK_TASK_EVENT_WAIT == 4 && KPACK_KERNEL_EXTERNAL == 2,
               "enums keep their numbers");

static kpack_error error;

static void check(kpack_status status) {
  char text[256];
  if (status <= KPACK_MORE) return;
  printf("%s\n", kpack_error_text(&error, text, sizeof text));
  exit(1);
}

static float x[6] = {1, 2, 3, 4, 5, 6};
static float y[4];

static kpack_context* start(kpack_module* module, const char* entry, const kpack_shape* shape) {
  static uint64_t memory[512];
  kpack_variant variant;
  kpack_context* context;
  check(kpack_module_select(module, entry, &variant, &error));
  check(kpack_context_init(&variant, memory, sizeof memory, &context, &error));
  if (shape != NULL) check(kpack_resize(context, shape, 1, &error));
  for (uint32_t i = 0; i < variant.input_count; ++i)
    check(kpack_bind_input(context, i, x, sizeof x, &error));
  check(kpack_bind_output(context, 0, y, sizeof y, &error));
  return context;
}

static void print(const kpack_context* context) {
  kpack_tensor_info info;
  check(kpack_tensor(context, KPACK_OUTPUT, 0, KPACK_ACTUAL, &info, &error));
  for (int64_t i = 0; i < info.shape.dims[0]; ++i) printf(i > 0 ? " %g" : "%g", y[i]);
  printf("\n");
}

static void run_as_tasks(kpack_context* context) {
  uint64_t list[64];
  uint32_t cursor = 0;
  size_t used = 0;
  check(kpack_begin(context, &error));
  check(kpack_generate(context, KPACK_ALL_STREAMS, &cursor, list, sizeof list, &used, &error));
  for (size_t at = 0; at < used / 8; at += ((const kpack_task*)&list[at])->size / 8)
    check(kpack_execute((const kpack_task*)&list[at], NULL, &error));
  check(kpack_advance(context, &error));
}

static int32_t scale(void* self, const kpack_launch_task* launch) {
  kpack_attribute gain;
  void* const* addresses = kpack_launch_addresses(launch);
  (void)self;
  if (kpack_kernel_attribute(launch->context, launch->kernel, 0, &gain) != KPACK_OK) return 1;
  for (int i = 0; i < 4; ++i)
    ((float*)addresses[1])[i] = ((float*)addresses[0])[i] * (float)gain.reals[0];
  return 0;
}

/* Takes a pack, and its public key on standard input. */
int main(int argc, char** argv) {
  uint8_t key[KPACK_PUBLIC_KEY_BYTES];
  if (argc != 2 || fread(key, sizeof key, 1, stdin) != 1) return 2;
  const kpack_hooks hooks = kpack_trust_key(key);
  kpack_module* module;
  kpack_pool* pool;
  check(kpack_module_open_with_hooks(argv[1], &hooks, &module, &error));
  check(kpack_verify(kpack_module_pack(module), &error));
  check(kpack_pool_create(2, &pool, &error));

  kpack_context* context = start(module, "add", NULL);
  check(kpack_run(context, kpack_pool_executor(pool), &error));
  print(context);

  context = start(module, "row_sums", &(kpack_shape){2, {2, 3}});
  run_as_tasks(context);
  print(context);

  const kpack_external delay = {.op = "Delay", .execute = scale};
  context = start(module, "delay", NULL);
  check(kpack_bind_externals(context, &delay, 1, &error));
  check(kpack_run(context, NULL, &error));
  print(context);

  kpack_pool_destroy(pool);
  kpack_module_close(module);
  return 0;
}
