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

/* Maps a file and opens it as kpack_open does. The file must hold the pack and nothing more. */
kpack_status kpack_module_open(const char* path, kpack_module** module, kpack_error* error);

/* The same for a pack in memory, which must outlive the module. */
kpack_status kpack_module_wrap(const void* bytes, size_t size, kpack_module** module,
                               kpack_error* error);

/* These two call `hooks` as kpack_open_with_hooks does; kpack/ed25519.h makes them from a key. To
 * check a signature the file is read instead of mapped, so writing to it later changes nothing. */
kpack_status kpack_module_open_with_hooks(const char* path, const kpack_hooks* hooks,
                                          kpack_module** module, kpack_error* error);
kpack_status kpack_module_wrap_with_hooks(const void* bytes, size_t size, const kpack_hooks* hooks,
                                          kpack_module** module, kpack_error* error);

/* Ends the life of the module's pack, variants and contexts. Accepts NULL. */
void kpack_module_close(kpack_module* module);

const kpack_pack* kpack_module_pack(const kpack_module* module);

/* kpack_select for this processor, with the variant's code made executable. */
kpack_status kpack_module_select(kpack_module* module, const char* entry, kpack_variant* variant,
                                 kpack_error* error);

/* Makes executable the code of a variant that another call selected from the module's pack. */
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

/* ---- Threads ---- */

/* Threads that run the blocks of a kernel. The thread that launches works too. */
typedef struct kpack_pool kpack_pool;

/* `threads` counts the launching thread, so 1 starts none. */
kpack_status kpack_pool_create(uint32_t threads, kpack_pool** pool, kpack_error* error);

/* No run may be using the pool. Accepts NULL. */
void kpack_pool_destroy(kpack_pool* pool);

/* Several threads may use it at once; one that finds the pool busy runs its blocks alone. */
const kpack_executor* kpack_pool_executor(kpack_pool* pool);

/* ---- Devices and single kernels ---- */

/* kpack_select among the variants for an Ascend SoC. Their inputs, outputs and arena are device
 * memory, and their tasks need a device to carry them out. */
kpack_status kpack_select_ascend(const kpack_pack* pack, const char* entry, const char* soc,
                                 kpack_cpu cpu, kpack_variant* variant, kpack_error* error);

/* A variant for a device that also has CPU kernels needs a second arena, in host memory. */
kpack_status kpack_host_arena_size(const kpack_context* context, kpack_sizing sizing,
                                   int64_t* bytes, kpack_error* error);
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

kpack_status kpack_kernel(const kpack_context* context, uint32_t kernel, kpack_sizing sizing,
                          kpack_kernel_info* info, kpack_error* error);

typedef struct kpack_buffer {
  void* data;
  size_t size;
} kpack_buffer;

/* Writes the tasks (see kpack/tasks.h) that run one kernel alone, on the caller's buffers: any
 * memsets that it needs, then its launch. `buffers` are its inputs, outputs and workspaces; a short
 * one is refused. */
kpack_status kpack_generate_kernel(const kpack_context* context, uint32_t kernel,
                                   const kpack_buffer* buffers, uint32_t count, uint32_t stream,
                                   void* tasks, size_t capacity, size_t* used, kpack_error* error);

#ifdef __cplusplus
}
#endif

#endif /* KPACK_HOST_H_ */
