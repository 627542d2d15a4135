#pragma once

#include "kpack/kpack.h"

/// Returns early unless `call` gives KPACK_OK.
#define KPACK_TRY(call)                                                           \
  do {                                                                            \
    if (const kpack_status status_ = (call); status_ != KPACK_OK) return status_; \
  } while (false)

namespace kpack::core {

/// Fills in `error`, if there is one, and returns `status`. See `kpack_error` for the pattern.
[[gnu::cold]] kpack_status fail(kpack_error* error, kpack_status status, const char* pattern,
                                const char* subject = "");
[[gnu::cold]] kpack_status fail(kpack_error* error, kpack_status status, const char* pattern,
                                const char* subject, int64_t first, int64_t second = 0,
                                int64_t third = 0);

}  // namespace kpack::core
