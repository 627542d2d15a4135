#include "compiler/codegen/backend.h"

#include <llvm/Support/Threading.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "packer/support/threads.h"

namespace kpack {

void Backend::for_each_kernel(size_t count, unsigned jobs, const Progress& progress,
                              const std::function<void(size_t)>& action) {
  // Emitting recurses as deep as one kernel's expression is, and LLVM expects 8 MiB.
  constexpr size_t worker_stack_bytes = size_t{64} << 20;
  std::atomic<size_t> next = 0;
  std::mutex reporting;
  size_t done = 0;
  std::map<size_t, std::exception_ptr> failures;
  const unsigned threads = llvm::hardware_concurrency(jobs).compute_thread_count();
  run_on_threads(std::min<size_t>(threads, count), worker_stack_bytes, [&] {
    for (size_t i = next++; i < count; i = next++) {
      try {
        action(i);
      } catch (...) {
        next = count;
        const std::scoped_lock lock(reporting);
        failures[i] = std::current_exception();
        return;
      }
      const std::scoped_lock lock(reporting);
      if (progress) progress(++done, count);
    }
  });
  if (!failures.empty()) std::rethrow_exception(failures.begin()->second);
}

}  // namespace kpack
