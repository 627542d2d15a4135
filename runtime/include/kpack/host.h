/* What an operating system adds to the core: files, executable memory and threads. */
#ifndef KPACK_HOST_H_
#define KPACK_HOST_H_

#include "kpack/kpack.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The features that this processor has and its operating system has enabled. */
kpack_cpu kpack_host_cpu(void);

/* An opened pack, with the executable copies of its code. Threads may share it. */
typedef struct kpack_module kpack_module;

/* Maps a file and opens it as kpack_open does. The file must hold the pack and nothing more. */
kpack_status kpack_module_open(const char* path, kpack_module** module, kpack_error* error);

/* The same for a pack in memory, which must outlive the module. */
kpack_status kpack_module_wrap(const void* bytes, size_t size, kpack_module** module,
                               kpack_error* error);

/* Ends the life of the module's pack, variants and contexts. Accepts NULL. */
void kpack_module_close(kpack_module* module);

const kpack_pack* kpack_module_pack(const kpack_module* module);

/* kpack_select for this processor, with the variant's code made executable. */
kpack_status kpack_module_select(kpack_module* module, const char* entry, kpack_variant* variant,
                                 kpack_error* error);

/* Makes executable the code of a variant that was selected from the module's pack in another way.
 */
kpack_status kpack_module_map(kpack_module* module, kpack_variant* variant, kpack_error* error);

/* Threads that run the blocks of a kernel. The thread that launches works too. */
typedef struct kpack_pool kpack_pool;

/* `threads` counts the launching thread, so 1 starts none. */
kpack_status kpack_pool_create(uint32_t threads, kpack_pool** pool, kpack_error* error);

/* No run may be using the pool. Accepts NULL. */
void kpack_pool_destroy(kpack_pool* pool);

/* Several threads may use it at once; one that finds the pool busy runs its blocks alone. */
const kpack_executor* kpack_pool_executor(kpack_pool* pool);

#ifdef __cplusplus
}
#endif

#endif /* KPACK_HOST_H_ */
