#include "model.h"

#include "board.h"
#include "bootloader/ed25519.h"

#define TRY(call)                          \
  do {                                     \
    const kpack_status status = (call);    \
    if (status != KPACK_OK) return status; \
  } while (0)

/* What this firmware sets aside for any model that it may ever be sent. */
enum { MODEL_RAM_BYTES = 128 << 10, KERNEL_STACK_BYTES = 8 << 10 };
static _Alignas(64) uint8_t ram[MODEL_RAM_BYTES];

/* What the core has, and startup.S has turned on. */
static const kpack_cpu cpu = {
    KPACK_ARM_M, KPACK_FEATURE_ARM_THUMB2 | KPACK_FEATURE_ARM_DSP | KPACK_FEATURE_ARM_FP};

extern const uint8_t trusted_key[32];

static int check_signature(void* self, const uint8_t* signature, const uint8_t* message,
                           size_t size) {
  (void)self;
  return ed25519_verify(trusted_key, signature, message, size) ? 0 : 1;
}

/* A Cortex-M4 has no caches. With them, clean the data cache and invalidate the other one here. */
static void synchronize_code(void* self, const void* code, size_t size) {
  (void)self, (void)code, (void)size;
  board_barrier();
}

static kpack_status too_large(const char* memory, int64_t limit, kpack_error* error) {
  *error = (kpack_error){
      KPACK_BUFFER_TOO_SMALL, "the model needs more than %0 bytes of %s", memory, {limit}};
  return error->status;
}

kpack_status model_open(Model* model, const void* flash, size_t size, kpack_error* error) {
  const kpack_hooks hooks = {.check_signature = check_signature,
                             .synchronize_code = synchronize_code};
  kpack_pack pack;
  TRY(kpack_open_with_hooks(&pack, flash, size, &hooks, error));
  TRY(kpack_verify(&pack, error));
  TRY(kpack_select(&pack, NULL, cpu, &model->variant, error));
  if (model->variant.stack_bytes > KERNEL_STACK_BYTES)
    return too_large("stack", KERNEL_STACK_BYTES, error);
  model->name = kpack_entry_name(&pack, 0);
  return KPACK_OK;
}

/* Hands out `ram` from its start. */
static kpack_status take(size_t* used, int64_t bytes, void** memory, kpack_error* error) {
  if (bytes > (int64_t)(sizeof ram - *used)) return too_large("RAM", sizeof ram, error);
  *memory = ram + *used;
  *used += ((size_t)bytes + 63) / 64 * 64;
  return KPACK_OK;
}

kpack_status model_run(const Model* model, Result* result, kpack_error* error) {
  const kpack_variant* variant = &model->variant;
  size_t used = 0;
  void* memory = NULL;
  kpack_context* context = NULL;
  TRY(take(&used, variant->context_size, &memory, error));
  TRY(kpack_context_init(variant, memory, variant->context_size, &context, error));

  int64_t arena_bytes = 0;
  TRY(kpack_arena_size(context, KPACK_ACTUAL, &arena_bytes, error));
  TRY(take(&used, arena_bytes, &memory, error));
  TRY(kpack_bind_arena(context, memory, (size_t)arena_bytes, error));

  kpack_tensor_info info;
  for (uint32_t i = 0; i < variant->input_count; ++i) {
    TRY(kpack_tensor(context, KPACK_INPUT, i, KPACK_ACTUAL, &info, error));
    TRY(take(&used, info.bytes, &memory, error));
    board_read_sensor(memory, (size_t)info.bytes);
    TRY(kpack_bind_input(context, i, memory, (size_t)info.bytes, error));
  }
  for (uint32_t i = 0; i < variant->output_count; ++i) {
    TRY(kpack_tensor(context, KPACK_OUTPUT, i, KPACK_BOUND, &info, error));
    TRY(take(&used, info.bytes, &memory, error));
    TRY(kpack_bind_output(context, i, memory, (size_t)info.bytes, error));
    if (i == 0) result->bytes = memory;
  }

  TRY(kpack_run(context, NULL, error));
  TRY(kpack_tensor(context, KPACK_OUTPUT, 0, KPACK_ACTUAL, &info, error));
  result->size = (size_t)info.bytes;
  return KPACK_OK;
}
