/* The kpack runtime core: open a pack where it lies, and run its entries.
 *
 * The core allocates nothing and has no global state. A pack and a variant never change, so any
 * number of threads may share them. A context belongs to one thread at a time.
 *
 * A call that can fail returns a status and fills in `error`, which may be NULL. Its comment lists
 * the statuses that it fails with, less their KPACK_. A later release may add others. */
#ifndef KPACK_KPACK_H_
#define KPACK_KPACK_H_

#include <stddef.h>
#include <stdint.h>

#include "kpack/abi.h"

#ifdef __cplusplus
extern "C" {
#endif

#define KPACK_MAX_RANK 16

/* ---- Errors ---- */

typedef enum kpack_status {
  KPACK_OK = 0,
  KPACK_MORE = 1, /* not an error: call again */
  KPACK_INVALID_ARGUMENT = 2,
  KPACK_NOT_A_PACK = 3,
  KPACK_DAMAGED = 4,
  KPACK_UNSUPPORTED_VERSION = 5,
  KPACK_UNSUPPORTED_TARGET = 6,
  KPACK_UNSUPPORTED_TASK = 7,
  KPACK_NOT_FOUND = 8,
  KPACK_MISALIGNED = 9,
  KPACK_BUFFER_TOO_SMALL = 10,
  KPACK_BAD_SHAPE = 11,
  KPACK_SIZE_UNKNOWN = 12,
  KPACK_KERNEL_FAILED = 13,
  KPACK_SYSTEM_ERROR = 14,
  KPACK_DEVICE_ERROR = 15,
  KPACK_UNTRUSTED = 16,
  KPACK_NEEDS_MEMORY = 17,         /* not an error: see kpack_resume */
  KPACK_STATUS_32_BITS = INT32_MAX /* for compilers that shorten enums */
} kpack_status;

/* Its strings lie in the pack, in the runtime or in the arguments of the call that failed. */
typedef struct kpack_error {
  kpack_status status;
  const char* pattern; /* %s stands for the subject, and %0 to %2 for the values */
  const char* subject;
  int64_t values[3];
} kpack_error;

/* Writes the error as a sentence, cut to fit `size` bytes with its terminator. Returns `text`. */
const char* kpack_error_text(const kpack_error* error, char* text, size_t size);

/* ---- Packs ---- */

/* An opened pack. It points into the caller's bytes, which must outlive it. */
typedef struct kpack_pack {
  const uint8_t* bytes;
  uintptr_t reserved[3];
} kpack_pack;

/* Checks the header, the index and the code, but leaves the weights untouched. `size` may exceed
 * the pack's own, as a flash slot does.
 * Fails with NOT_A_PACK; UNSUPPORTED_VERSION for another format or ABI; DAMAGED if it is cut
 * short, malformed or has a bad checksum; or MISALIGNED if `bytes` is not aligned as the pack
 * asks. */
kpack_status kpack_open(kpack_pack* pack, const void* bytes, size_t size, kpack_error* error);

#define KPACK_SIGNATURE_BYTES 64

/* What the platform does for kpack_open_with_hooks. Start from zeros: a NULL hook is skipped. */
typedef struct kpack_hooks {
  void* self;
  /* Returns 0 if `signature` is a trusted key's Ed25519 signature of `message`, which is the rest
   * of the pack. It runs before the index is read. With this hook, an unsigned pack is refused. */
  int (*check_signature)(void* self, const uint8_t* signature, const uint8_t* message, size_t size);
  /* Makes instruction fetches see these bytes: cleans the data cache and invalidates the
   * instruction cache. It runs for each image of a pack that has passed every check. */
  void (*synchronize_code)(void* self, const void* code, size_t size);
  uintptr_t reserved[3];
} kpack_hooks;

/* kpack_open, calling `hooks`, which may be NULL. The bytes must not change afterwards, or the
 * signature check means nothing.
 * Fails as kpack_open does, or with UNTRUSTED if the signature is missing or refused. */
kpack_status kpack_open_with_hooks(kpack_pack* pack, const void* bytes, size_t size,
                                   const kpack_hooks* hooks, kpack_error* error);

/* Checks every byte that kpack_open did not. This finds damage; it does not establish trust.
 * Fails with DAMAGED. */
kpack_status kpack_verify(const kpack_pack* pack, kpack_error* error);

size_t kpack_pack_size(const kpack_pack* pack);
uint32_t kpack_entry_count(const kpack_pack* pack);

/* NULL past the last entry. */
const char* kpack_entry_name(const kpack_pack* pack, uint32_t entry);

/* ---- Variants ---- */

/* What a processor can run: a kpack_architecture and its enabled KPACK_FEATURE_* bits. */
typedef struct kpack_cpu {
  uint32_t architecture;
  uint64_t features;
} kpack_cpu;

/* An entry's code for one target. It lives as long as the pack's bytes. */
typedef struct kpack_variant {
  /* Where the code runs. It starts as the image in the pack; a caller that cannot execute there
   * copies the image, aligned to 64 bytes, and points this at the copy. */
  const void* code;
  size_t code_size;
  const char* target;
  uint32_t input_count;
  uint32_t output_count;
  uint32_t kernel_count;
  uint32_t stream_count;
  uint32_t event_count;
  uint32_t arena_alignment;
  uint32_t stack_bytes; /* what its kernels need, on each thread that runs them */
  size_t context_size;
  /* Private. */
  const uint8_t* bytes;
  const uint8_t* record;
  uintptr_t reserved[4];
} kpack_variant;

/* Picks the most demanding variant of an entry that `cpu` can run. `entry` may be NULL if the pack
 * has only one.
 * Fails with NOT_FOUND if there is no such entry, or several and no name; UNSUPPORTED_TARGET if
 * `cpu` can run no variant; or DAMAGED if the variant is malformed or needs a newer runtime. */
kpack_status kpack_select(const kpack_pack* pack, const char* entry, kpack_cpu cpu,
                          kpack_variant* variant, kpack_error* error);

/* ---- Contexts ---- */

/* All that changes during a run: dims, buffer addresses and the position in the plan. */
typedef struct kpack_context kpack_context;

/* Builds a context in `memory`: variant->context_size bytes, aligned to 8, that must not move.
 * There is nothing to destroy.
 * Fails with MISALIGNED, BUFFER_TOO_SMALL, or BAD_SHAPE if a static entry's own sizes fail a
 * check. */
kpack_status kpack_context_init(const kpack_variant* variant, void* memory, size_t size,
                                kpack_context** context, kpack_error* error);

/* ---- Shapes and sizes ---- */

typedef struct kpack_shape {
  uint32_t rank;
  int64_t dims[KPACK_MAX_RANK];
} kpack_shape;

/* Infers every shape and size from the shapes of all inputs. An entry with symbolic dims needs
 * this before it runs; for any other it only checks the shapes.
 * Fails with INVALID_ARGUMENT if `count` is not the number of inputs, which changes nothing; or
 * with BAD_SHAPE for a wrong rank or dim, a dim outside its range, dims that an op cannot take
 * together, or a size that overflows. The context then has no shapes until a call succeeds. */
kpack_status kpack_resize(kpack_context* context, const kpack_shape* inputs, uint32_t count,
                          kpack_error* error);

typedef enum kpack_sizing {
  /* The real figure. It is KPACK_SIZE_UNKNOWN until kpack_resize, or the run, has decided it. */
  KPACK_ACTUAL = 0,
  /* What to allocate: the most for the present input shapes or, before kpack_resize, for the
   * upper end of each range. It is KPACK_SIZE_UNKNOWN if that range is unbounded, or if values
   * decide the size with no bound and the run has not come to them: see kpack_resume. */
  KPACK_BOUND = 1,
  KPACK_SIZING_32_BITS = INT32_MAX
} kpack_sizing;

typedef enum kpack_role {
  KPACK_INPUT = 0,
  KPACK_OUTPUT = 1,
  KPACK_WORKSPACE = 2,
  KPACK_ROLE_32_BITS = INT32_MAX
} kpack_role;

/* When a call returns KPACK_SIZE_UNKNOWN it still fills this in, with -1 for what is unknown. */
typedef struct kpack_tensor_info {
  const char* name; /* empty inside an entry */
  kpack_dtype dtype;
  kpack_shape shape;
  int64_t bytes;
} kpack_tensor_info;

/* Describes an input or output of the entry.
 * Fails with INVALID_ARGUMENT if there is no such tensor, or SIZE_UNKNOWN. */
kpack_status kpack_tensor(const kpack_context* context, kpack_role role, uint32_t index,
                          kpack_sizing sizing, kpack_tensor_info* info, kpack_error* error);

/* What the integers of a tensor stand for: real = scale * (integer - zero_point). */
typedef struct kpack_quantization {
  /* 0 if it is not quantised, and all else is then 0 too; 1 if one scale serves the whole tensor;
   * or the extent of `axis`, if each index along that has its own. */
  uint32_t count;
  uint32_t axis;
  float scale; /* these two are the first items of the lists */
  int32_t zero_point;
  const float* scales; /* `count` items each, in the pack */
  const int32_t* zero_points;
} kpack_quantization;

/* Gives the scale and zero point of an input or output of the entry.
 * Fails with INVALID_ARGUMENT if there is no such tensor. */
kpack_status kpack_tensor_quantization(const kpack_context* context, kpack_role role,
                                       uint32_t index, kpack_quantization* quantization,
                                       kpack_error* error);

/* Fails with SIZE_UNKNOWN, and then gives -1. */
kpack_status kpack_arena_size(const kpack_context* context, kpack_sizing sizing, int64_t* bytes,
                              kpack_error* error);

typedef enum kpack_kernel_kind {
  KPACK_KERNEL_CPU = 0,
  KPACK_KERNEL_TBE = 1,
  KPACK_KERNEL_EXTERNAL = 2,
  KPACK_KERNEL_KIND_32_BITS = INT32_MAX
} kpack_kernel_kind;

/* Describes one item of a kernel's input, output or workspace size list. Its dims are in memory
 * order, which inside an entry is the compiler's choice.
 * Fails with INVALID_ARGUMENT if there is no such kernel or tensor, or SIZE_UNKNOWN. */
kpack_status kpack_kernel_tensor(const kpack_context* context, uint32_t kernel, kpack_role role,
                                 uint32_t index, kpack_sizing sizing, kpack_tensor_info* info,
                                 kpack_error* error);

/* ---- Running ---- */

/* Buffers stay the caller's, stay bound until replaced, and must not overlap. Inputs and outputs
 * are dense, row-major and aligned to their element. Bind after kpack_resize.
 * Fails with INVALID_ARGUMENT if there is no such index, MISALIGNED, or, once the shapes are
 * known, BUFFER_TOO_SMALL. */
kpack_status kpack_bind_input(kpack_context* context, uint32_t index, const void* data, size_t size,
                              kpack_error* error);

/* Fails as kpack_bind_input does. */
kpack_status kpack_bind_output(kpack_context* context, uint32_t index, void* data, size_t size,
                               kpack_error* error);

/* Scratch memory, aligned to variant->arena_alignment. Nothing in it outlives a run.
 * Fails with MISALIGNED or, once the shapes are known, BUFFER_TOO_SMALL. */
kpack_status kpack_bind_arena(kpack_context* context, void* data, size_t size, kpack_error* error);

/* For an entry compiled with --share-io: binds an input or output to its own place in the arena,
 * and gives that address. Bind the arena first, and call this again after binding another or after
 * kpack_resize. A run may overwrite such inputs, and writing an input may overwrite such outputs.
 * One that is bound to a buffer of the caller's instead is copied in or out by each run.
 * Fails with INVALID_ARGUMENT if there is no such tensor; NOT_FOUND if the entry was compiled
 * without the flag; SIZE_UNKNOWN if it needs kpack_resize first; or BUFFER_TOO_SMALL if the arena
 * is unbound or short. */
kpack_status kpack_bind_shared(kpack_context* context, kpack_role role, uint32_t index, void** data,
                               kpack_error* error);

/* Sets the seed of the entry's random ops, if it has any. The same seed gives the same numbers on
 * every run. kpack_resize sets it back to 0. */
void kpack_set_seed(kpack_context* context, uint32_t seed);

/* Runs all blocks of a kernel, on whatever threads it likes, and returns the first nonzero result
 * or 0. `args` is complete but for its block_index. */
typedef struct kpack_executor {
  int32_t (*run_blocks)(void* self, kpack_kernel_fn kernel, const kpack_kernel_args* args);
  void* self;
} kpack_executor;

/* Runs the entry to its end. With a NULL executor everything runs on the calling thread.
 * Fails with SIZE_UNKNOWN if it needs kpack_resize first; BUFFER_TOO_SMALL if a buffer is
 * unbound or short; BAD_SHAPE if a dim that values decide fails a check; KERNEL_FAILED for a bad
 * value, such as an index out of range, or if an external op fails; NOT_FOUND if an external op
 * has no implementation; or UNSUPPORTED_TASK for a device's variant. The outputs are then
 * undefined, but the context can run again. It may also pause, with NEEDS_MEMORY. */
kpack_status kpack_run(kpack_context* context, const kpack_executor* executor, kpack_error* error);

/* Goes on with a run that has paused with KPACK_NEEDS_MEMORY, which happens only where values
 * decide a size that has no bound. A microcontroller has no such run, nor this function. Such an
 * output needs no buffer at first.
 *
 * During the pause, kpack_arena_size and kpack_tensor with KPACK_BOUND give the sizes needed so
 * far. Bind larger buffers in place of those that are short. A new arena must start with the bytes
 * of the old one; an output that is short holds nothing yet. Values can ask for any size, so refuse
 * what is absurd: a paused run may simply be left.
 * Fails as kpack_run does, or with INVALID_ARGUMENT if no run is paused. */
kpack_status kpack_resume(kpack_context* context, const kpack_executor* executor,
                          kpack_error* error);

/* ---- Regions ---- */

/* The arena of an entry compiled with --region can be split between several memories. They are
 * numbered in the order of the flags. */
typedef struct kpack_region {
  void* data; /* Aligned to variant->arena_alignment. */
  size_t size;
  size_t start; /* Private. */
} kpack_region;

/* 0 if the entry was compiled without --region. */
uint32_t kpack_region_count(const kpack_variant* variant);

/* NULL if there is no such region. */
const char* kpack_region_name(const kpack_variant* variant, uint32_t index);

/* In bytes, for any input shapes; 0 if the region holds nothing or does not exist. */
size_t kpack_region_size(const kpack_variant* variant, uint32_t index);

/* Stands for kpack_bind_arena. The context keeps the list, which must then stay as it is.
 * Fails with INVALID_ARGUMENT unless `count` is the variant's, MISALIGNED or BUFFER_TOO_SMALL. */
kpack_status kpack_bind_regions(kpack_context* context, kpack_region* regions, uint32_t count,
                                kpack_error* error);

/* ---- State ---- */

/* An entry compiled with --state keeps values from run to run, in memory of the caller's. Its
 * layout is the variant's own. It holds no address, so a copy of its bytes is a copy of the state,
 * which any context of the same variant can go on from. A run that would take a dim past its bound
 * fails with BAD_SHAPE, and leaves the state as it was. */

/* In bytes; 0 if the entry has no state. No input shape changes it. */
size_t kpack_state_size(const kpack_variant* variant);

/* `data` is aligned to variant->arena_alignment, and stays bound through kpack_resize. Its bytes
 * are left as they are, so new memory needs kpack_reset_state.
 * Fails with MISALIGNED or BUFFER_TOO_SMALL. */
kpack_status kpack_bind_state(kpack_context* context, void* data, size_t size, kpack_error* error);

/* Gives the bound state the value that the first run should see.
 * Fails with BUFFER_TOO_SMALL if none is bound. */
kpack_status kpack_reset_state(kpack_context* context, kpack_error* error);

/* The present extent of the state's dim that grows, such as the tokens in a cache. If several dims
 * grow, it is that of the longest.
 * Fails with NOT_FOUND if none grows, or BUFFER_TOO_SMALL if no state is bound. */
kpack_status kpack_state_length(const kpack_context* context, int64_t* length, kpack_error* error);

/* Keeps only the first `length` steps along each dim that grows. The rest of the state stays.
 * Fails as kpack_state_length does, or with INVALID_ARGUMENT unless `length` is from 0 to what that
 * gives. */
kpack_status kpack_cut_state(kpack_context* context, int64_t length, kpack_error* error);

#ifdef __cplusplus
}
#endif

#endif /* KPACK_KPACK_H_ */
