#pragma once

#include <mutex>

#include "kpack/external.h"
#include "kpack/kernel.hpp"

namespace kpack::runtime {

/// The `Kernel` objects of one context, behind the core's C callbacks.
class ExternalKernels {
 public:
  ExternalKernels(kpack_context* context, uint32_t kernel_count, const KernelRegistry& registry);

  /// Runs `action`. If it fails because a kernel threw, that exception is what comes out.
  template <typename Action>
  void unwrapping(const Action& action) {
    try {
      action();
    } catch (const Error&) {
      if (const std::exception_ptr thrown = take_exception()) std::rethrow_exception(thrown);
      throw;
    }
  }

 private:
  int32_t invoke(uint32_t index, void (Kernel::*hook)(), void* const* addresses) noexcept;
  std::exception_ptr take_exception();

  const kpack_context* context_;
  std::map<uint32_t, std::unique_ptr<Kernel>> kernels_;
  std::vector<kpack_external> table_;
  std::mutex mutex_;  ///< Kernels on several streams may throw at once.
  std::exception_ptr thrown_;
};

}  // namespace kpack::runtime
