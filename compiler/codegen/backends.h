#pragma once

#include "compiler/codegen/cpu/cpu_backend.h"

namespace kpack {

/// The back ends of one target: its CPU's, and its accelerator's if it has one.
class Backends {
 public:
  explicit Backends(const Target& target);

  const Target& target() const { return target_; }
  CpuBackend& cpu() { return cpu_; }
  /// The one that takes kernels of this kind; null if the application supplies them.
  Backend* taking(schema::KernelKind kind);
  std::vector<Backend*> all();

 private:
  const Target& target_;
  CpuBackend cpu_;
  std::unique_ptr<Backend> accelerator_;
};

}  // namespace kpack
