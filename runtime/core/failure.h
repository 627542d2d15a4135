#pragma once

#include "build_options.h"
#include "kpack/kpack.h"

/// Returns early unless `call` gives KPACK_OK.
#define KPACK_TRY(call)                                                           \
  do {                                                                            \
    if (const kpack_status status_ = (call); status_ != KPACK_OK) return status_; \
  } while (false)

namespace kpack::core {

#if KPACK_STATIC_SHAPES

[[gnu::cold]] kpack_status fail_briefly(kpack_error* error, kpack_status status);

// These drop the cause where they are called, so that neither its text nor its values are linked.
[[gnu::always_inline]] inline kpack_status fail(kpack_error* error, kpack_status status,
                                                const char*, const char* = nullptr, size_t = 0,
                                                size_t = 0) {
  return fail_briefly(error, status);
}
[[gnu::always_inline]] inline kpack_status fail(kpack_error* error, kpack_status status,
                                                const char*, const char*, const int64_t (&)[3]) {
  return fail_briefly(error, status);
}

#else

// Each fills in `error`, if there is one, and returns `status`. See `kpack_error` for the pattern.
// There are several so that a caller passes no more than it has.
[[gnu::cold]] kpack_status fail(kpack_error* error, kpack_status status, const char* pattern,
                                const char* subject = nullptr);
[[gnu::cold]] kpack_status fail(kpack_error* error, kpack_status status, const char* pattern,
                                const char* subject, size_t first, size_t second = 0);
[[gnu::cold]] kpack_status fail(kpack_error* error, kpack_status status, const char* pattern,
                                const char* subject, const int64_t (&values)[3]);

#endif

kpack_status check_alignment(kpack_error* error, const void* address, size_t alignment,
                             const char* subject);

/// For a tensor that the index places beyond the end of its buffer.
[[gnu::cold]] kpack_status outside(kpack_error* error);

/// For an input, output, tensor or kernel that the caller asked for.
[[gnu::cold]] kpack_status no_such(kpack_error* error, const char* kind, uint32_t index);

}  // namespace kpack::core
