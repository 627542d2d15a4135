/* Ops that the application implements: those named in `kpack compile --external OP`. */
#ifndef KPACK_EXTERNAL_H_
#define KPACK_EXTERNAL_H_

#include "kpack/tasks.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Returns 0, or a status of the application's own. kpack_kernel_tensor describes the operands. */
typedef int32_t (*kpack_external_hook)(void* self, const kpack_context* context, uint32_t kernel);

typedef struct kpack_external {
  const char* op;
  const kpack_dtype* dtypes; /* of its inputs; NULL to take any */
  uint32_t dtype_count;
  void* self;
  kpack_external_hook prepare; /* once for each use of the op; may be NULL */
  kpack_external_hook resize;  /* before the first run at new shapes; may be NULL */
  int32_t (*execute)(void* self, const kpack_launch_task* launch);
} kpack_external;

/* Prepares every external kernel of the context, or names an op that `table` lacks. The first item
 * that fits is used. The table must outlive the context.
 * Fails with NOT_FOUND if an op is missing, or KERNEL_FAILED if a `prepare` fails. */
kpack_status kpack_bind_externals(kpack_context* context, const kpack_external* table,
                                  uint32_t count, kpack_error* error);

/* An attribute of an op, in the pack's bytes. At most one of the counts is above 0. */
typedef struct kpack_attribute {
  const char* name;
  const int64_t* integers;
  uint32_t integer_count;
  const double* reals;
  uint32_t real_count;
  uint32_t string_count;
} kpack_attribute;

/* Fails with NOT_FOUND past the last one. */
kpack_status kpack_kernel_attribute(const kpack_context* context, uint32_t kernel, uint32_t index,
                                    kpack_attribute* attribute);

/* One of an attribute's strings; empty past the last. */
const char* kpack_kernel_attribute_string(const kpack_context* context, uint32_t kernel,
                                          uint32_t index, uint32_t item);

#ifdef __cplusplus
}
#endif

#endif /* KPACK_EXTERNAL_H_ */
