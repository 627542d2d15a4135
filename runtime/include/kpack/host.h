/* What an operating system adds to the core: files, executable memory, threads and devices. */
#ifndef KPACK_HOST_H_
#define KPACK_HOST_H_

#include "kpack/kpack.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The features that this processor has and its operating system has enabled. */
kpack_cpu kpack_host_cpu(void);

/* ---- Modules ---- */

/* An opened pack, whose code can be made executable. Threads may share it. */
typedef struct kpack_module kpack_module;

/* Maps a file and opens it as kpack_open does. The file must hold the pack and nothing more. On
 * Windows, `path` is UTF-8.
 * Fails as kpack_open does; with SYSTEM_ERROR if the file cannot be read; or with DAMAGED if
 * more bytes follow the pack. */
kpack_status kpack_module_open(const char* path, kpack_module** module, kpack_error* error);

/* The same for a pack in memory, which must outlive the module.
 * Fails as kpack_open does, or with SYSTEM_ERROR if memory runs out. */
kpack_status kpack_module_wrap(const void* bytes, size_t size, kpack_module** module,
                               kpack_error* error);

/* kpack_module_open, calling `hooks` as kpack_open_with_hooks does; kpack/ed25519.h makes them from
 * a key. To check a signature the file is read instead of mapped, so writing to it later changes
 * nothing.
 * Fails as kpack_module_open does, or with UNTRUSTED. */
kpack_status kpack_module_open_with_hooks(const char* path, const kpack_hooks* hooks,
                                          kpack_module** module, kpack_error* error);

/* Fails as kpack_module_wrap does, or with UNTRUSTED. */
kpack_status kpack_module_wrap_with_hooks(const void* bytes, size_t size, const kpack_hooks* hooks,
                                          kpack_module** module, kpack_error* error);

/* Ends the life of the module's pack, variants and contexts. Accepts NULL. */
void kpack_module_close(kpack_module* module);

const kpack_pack* kpack_module_pack(const kpack_module* module);

/* kpack_select for this processor, with the variant's code made executable.
 * Fails as kpack_select or kpack_module_map does. */
kpack_status kpack_module_select(kpack_module* module, const char* entry, kpack_variant* variant,
                                 kpack_error* error);

/* Makes executable the code of a variant that another call selected from the module's pack.
 * Fails with SYSTEM_ERROR if the system gives no executable memory. */
kpack_status kpack_module_map(kpack_module* module, kpack_variant* variant, kpack_error* error);

/* ---- Metadata ---- */

/* Text that an entry's source model carries, such as its author or its labels. Both strings lie in
 * the pack and end with a zero byte, which their sizes do not count. They are the model's own
 * bytes: usually UTF-8, but not checked. */
typedef struct kpack_property {
  const char* key;
  size_t key_size;
  const char* value;
  size_t value_size;
} kpack_property;

/* Reads one item of an entry's metadata. `entry` may be NULL if the pack has only one.
 * Fails with NOT_FOUND past the last item, or if there is no such entry. */
kpack_status kpack_entry_metadata(const kpack_pack* pack, const char* entry, uint32_t index,
                                  kpack_property* property, kpack_error* error);

/* The name of a symbolic dim of an input or output. NULL if that dim is fixed, is computed from
 * others or does not exist. */
const char* kpack_dim_name(const kpack_context* context, kpack_role role, uint32_t index,
                           uint32_t axis);

/* ---- Threads ---- */

/* Whether the calling thread has the stack to run a variant, as it must to call kpack_run. Where
 * the stack's size cannot be told, as in a coroutine, it is taken to be enough.
 * Fails with BUFFER_TOO_SMALL. */
kpack_status kpack_check_stack(const kpack_variant* variant, kpack_error* error);

/* Threads that the runtime starts can run any variant whose stack_bytes is at most this, whatever
 * the system's default is. Compiled kernels need far less; only one of your own may need more. */
#define KPACK_DEFAULT_STACK_BYTES (7u << 20)

/* Threads that run the blocks of a kernel. The thread that launches works too. */
typedef struct kpack_pool kpack_pool;

/* `threads` counts the launching thread, so 1 starts none.
 * Fails with INVALID_ARGUMENT unless `threads` is 1 to 1024, or with SYSTEM_ERROR. */
kpack_status kpack_pool_create(uint32_t threads, kpack_pool** pool, kpack_error* error);

/* kpack_pool_create, for variants whose stack_bytes may be as large as this.
 * Fails as that does. */
kpack_status kpack_pool_create_with_stack(uint32_t threads, uint32_t stack_bytes, kpack_pool** pool,
                                          kpack_error* error);

/* No run may be using the pool. Accepts NULL. */
void kpack_pool_destroy(kpack_pool* pool);

/* Several threads may use it at once; one that finds the pool busy runs its blocks alone. */
const kpack_executor* kpack_pool_executor(kpack_pool* pool);

/* ---- Resizable variants ---- */

/* A TFLite model whose signature leaves dims open has two variants for a host. kpack_select gives
 * the one for the shapes that the file stores. Given that `variant` of `entry`, this gives the one
 * for all other shapes. The two share their code, and so one mapping of it.
 * Fails with NOT_FOUND if there is no such variant, or DAMAGED as kpack_select does. */
kpack_status kpack_select_resizable(const char* entry, const kpack_variant* variant,
                                    kpack_variant* resizable, kpack_error* error);

/* ---- Devices and single kernels ---- */

/* kpack_select among the variants for an Ascend SoC. Their inputs, outputs and arena are device
 * memory, and their tasks need a device to carry them out.
 * Fails as kpack_select does. */
kpack_status kpack_select_ascend(const kpack_pack* pack, const char* entry, const char* soc,
                                 kpack_cpu cpu, kpack_variant* variant, kpack_error* error);

/* A variant for a device that also has CPU kernels needs a second arena, in host memory.
 * Fails as kpack_arena_size does. */
kpack_status kpack_host_arena_size(const kpack_context* context, kpack_sizing sizing,
                                   int64_t* bytes, kpack_error* error);

/* Fails as kpack_bind_arena does. */
kpack_status kpack_bind_host_arena(kpack_context* context, void* data, size_t size,
                                   kpack_error* error);

typedef struct kpack_kernel_info {
  const char* name;
  kpack_kernel_kind kind;
  const char* op;     /* its type, for a TBE or an external kernel */
  uint32_t counts[3]; /* by kpack_role */
  int64_t block_dim;
  int64_t operations; /* arithmetic operations per launch, at most */
} kpack_kernel_info;

/* Fails with INVALID_ARGUMENT if there is no such kernel, or SIZE_UNKNOWN for its block_dim. */
kpack_status kpack_kernel(const kpack_context* context, uint32_t kernel, kpack_sizing sizing,
                          kpack_kernel_info* info, kpack_error* error);

typedef struct kpack_buffer {
  void* data;
  size_t size;
} kpack_buffer;

/* Writes the tasks (see kpack/tasks.h) that run one kernel alone, on the caller's buffers: any
 * memsets that it needs, then its launch. `buffers` are its inputs, outputs and workspaces; a short
 * one is refused.
 * Fails with INVALID_ARGUMENT if there is no such kernel or `count` is wrong; SIZE_UNKNOWN;
 * BUFFER_TOO_SMALL for a buffer or for `tasks`; or MISALIGNED for either. */
kpack_status kpack_generate_kernel(const kpack_context* context, uint32_t kernel,
                                   const kpack_buffer* buffers, uint32_t count, uint32_t stream,
                                   void* tasks, size_t capacity, size_t* used, kpack_error* error);

/* The `capacity` that kpack_generate_kernel needs; 0 if there is no such kernel. */
size_t kpack_generate_kernel_size(const kpack_context* context, uint32_t kernel);

#ifdef __cplusplus
}
#endif

#endif /* KPACK_HOST_H_ */
