#include "compiler/codegen/backends.h"

#include "compiler/codegen/ai_core/ai_core_backend.h"

namespace kpack {

Backends::Backends(const Target& target)
    : target_(target),
      cpu_(target),
      accelerator_(target.accelerator ? make_ai_core_backend(*target.accelerator) : nullptr) {}

Backend* Backends::taking(schema::KernelKind kind) {
  if (kind == schema::KernelKind::cpu) return &cpu_;
  return kind == schema::KernelKind::tbe ? accelerator_.get() : nullptr;
}

std::vector<Backend*> Backends::all() {
  if (!accelerator_) return {&cpu_};
  return {accelerator_.get(), &cpu_};
}

}  // namespace kpack
