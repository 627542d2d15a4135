#pragma once

// Define this as 1 for the smallest core. It runs only entries that have no symbolic dims and no
// external ops, and its errors give a status but no cause. It still checks every checksum, the
// signature, the processor and the caller's buffers. But once the index has passed its checksum,
// this core trusts the numbers in it, as any core must trust the code beside them.
#ifndef KPACK_STATIC_SHAPES
#define KPACK_STATIC_SHAPES 0
#endif

/// `KPACK_ONE_COPY`, for a function that comes to almost nothing in a static core.
#if KPACK_STATIC_SHAPES
#define KPACK_ONE_COPY_IF_FULL [[gnu::always_inline]]
#else
#define KPACK_ONE_COPY_IF_FULL KPACK_ONE_COPY
#endif

namespace kpack::core {

inline constexpr bool is_static_core = KPACK_STATIC_SHAPES;

}  // namespace kpack::core
