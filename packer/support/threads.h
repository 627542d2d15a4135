#pragma once

#include <cstddef>
#include <functional>

namespace kpack {

/// Runs `work` on each of `count` new threads, whose stacks do not depend on the caller's limits,
/// and waits for them. If any threw an exception, one of those is thrown again here.
void run_on_threads(unsigned count, size_t stack_bytes, const std::function<void()>& work);

}  // namespace kpack
