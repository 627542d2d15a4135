/* Task lists, for callers that queue work themselves instead of calling kpack_run.
 *
 * A run is a series of phases, each ending where the next task depends on a result:
 *
 *   kpack_begin(context);
 *   do {
 *     for each stream: kpack_generate(...), and queue the tasks;
 *     wait until all streams are idle;
 *   } while (kpack_advance(context) == KPACK_MORE);
 */
#ifndef KPACK_TASKS_H_
#define KPACK_TASKS_H_

#include "kpack/kpack.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum kpack_task_kind {
  KPACK_TASK_LAUNCH = 0,
  KPACK_TASK_MEMSET = 1,
  KPACK_TASK_MEMCPY = 2,
  KPACK_TASK_EVENT_RECORD = 3,
  KPACK_TASK_EVENT_WAIT = 4
} kpack_task_kind;

/* The start of every record. Records are plain data and may be copied; they stay valid until the
 * context advances, is resized or has a buffer rebound. */
typedef struct kpack_task {
  uint16_t kind;
  uint16_t stream;
  uint32_t size; /* bytes from here to the next record; a multiple of 8 */
} kpack_task;

/* The record ends with `address_count` pointers: inputs, outputs, workspaces. */
typedef struct kpack_launch_task {
  kpack_task task;
  uint32_t kernel;
  uint32_t block_dim;
  uint32_t address_count;
  kpack_kernel_kind kernel_kind;
  const kpack_context* context;
  kpack_kernel_fn function; /* where a CPU kernel starts; run it with kpack_execute */
  const uint64_t* constant_offsets;
} kpack_launch_task;

typedef struct kpack_memset_task {
  kpack_task task;
  void* destination;
  size_t bytes;
  uint32_t pattern; /* repeated, low byte first */
  uint8_t on_device;
} kpack_memset_task;

typedef struct kpack_memcpy_task {
  kpack_task task;
  void* destination;
  const void* source;
  size_t bytes;
  uint8_t to_device;
  uint8_t from_device;
} kpack_memcpy_task;

/* Each event is recorded once in a phase, and waited for only in that phase. */
typedef struct kpack_event_task {
  kpack_task task;
  uint32_t event;
} kpack_event_task;

/* For kpack_generate: the tasks of all streams, in an order that is right on a single one. */
#define KPACK_ALL_STREAMS UINT32_MAX

/* Checks the bound buffers and enters the first phase.
 * Fails with SIZE_UNKNOWN if it needs kpack_resize first; BUFFER_TOO_SMALL if a buffer is
 * unbound or short; BAD_SHAPE if a dim fails a check; NOT_FOUND if an external op has no
 * implementation; or KERNEL_FAILED if one's `resize` fails. */
kpack_status kpack_begin(kpack_context* context, kpack_error* error);

/* The bytes that all of a stream's tasks take, whatever the shapes. With this `capacity`,
 * kpack_generate writes any phase in one call. Less will do if you resume it: no one task is larger
 * than variant->context_size. */
size_t kpack_generate_size(const kpack_context* context, uint32_t stream);

/* Writes the present phase's tasks for one stream to `tasks`, which is aligned to 8, and their
 * length to `used`. `*cursor` starts at 0. KPACK_MORE means that `tasks` is full: call again with
 * the same cursor for the rest.
 * Fails with INVALID_ARGUMENT if no run has begun; MISALIGNED; or BUFFER_TOO_SMALL if the next
 * task does not fit on its own, or a tensor lies outside its buffer. */
kpack_status kpack_generate(const kpack_context* context, uint32_t stream, uint32_t* cursor,
                            void* tasks, size_t capacity, size_t* used, kpack_error* error);

/* Leaves a phase whose tasks have all finished. KPACK_MORE means that another has begun.
 * Fails with INVALID_ARGUMENT if no run has begun, or BAD_SHAPE if a dim that the phase computed
 * fails a check. The run is then over. After NEEDS_MEMORY it is not: bind larger buffers, as
 * for kpack_resume, and call this again. */
kpack_status kpack_advance(kpack_context* context, kpack_error* error);

void* const* kpack_launch_addresses(const kpack_launch_task* task);

/* Carries out one task on the CPU. An event task does nothing: order is up to the caller.
 * Fails with KERNEL_FAILED; NOT_FOUND if an external op has no implementation; or
 * UNSUPPORTED_TASK for a device's task, or one of an unknown kind. */
kpack_status kpack_execute(const kpack_task* task, const kpack_executor* executor,
                           kpack_error* error);

/* Calls around each task, as for reading a cycle counter. A NULL hook is skipped. A task of the
 * kind LAUNCH is a kpack_launch_task, whose `kernel` counts as `kpack inspect` lists them. */
typedef struct kpack_observer {
  void (*before)(void* self, const kpack_task* task);
  void (*after)(void* self, const kpack_task* task); /* also if the task has failed */
  void* self;
} kpack_observer;

/* kpack_run, calling `observer`. Firmware that never calls this does not link it.
 * Fails as kpack_run does. After a pause, kpack_resume goes on without the observer. */
kpack_status kpack_run_observed(kpack_context* context, const kpack_executor* executor,
                                const kpack_observer* observer, kpack_error* error);

#ifdef __cplusplus
}
#endif

#endif /* KPACK_TASKS_H_ */
