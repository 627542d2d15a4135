#pragma once

#include <map>

#include "compiler/codegen/target.h"
#include "compiler/ir/kernel.h"

namespace kpack {

enum class Listing : uint8_t { loops, llvm_ir, assembly };

/// The distinct kernels of a pack for one target. Each is compiled once.
class CodePool {
 public:
  using Progress = std::function<void(size_t done, size_t total)>;

  struct Function {
    uint32_t offset;
    uint32_t stack_bytes;
  };

  struct Linked {
    std::vector<std::byte> image;
    std::vector<Function> functions;  ///< By kernel number.
  };

  explicit CodePool(Target target) : target_(std::move(target)) {}

  const Target& target() const { return target_; }

  /// Gives the kernel's number, which is that of an equal kernel if there is one.
  uint32_t add(Kernel kernel);

  /// Compiles on `jobs` threads, 0 meaning one per core.
  Linked link(unsigned jobs, const Progress& progress) const;

  std::string list(uint32_t kernel, const std::string& title, Listing listing) const;

 private:
  Target target_;
  std::vector<Kernel> kernels_;
  std::map<std::string, uint32_t> numbers_;
};

}  // namespace kpack
