#pragma once

#include <map>

#include "compiler/codegen/cpu/backend.h"
#include "packer/flat_image.h"

namespace kpack {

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
  /// The same for a function of the user's own object, which is linked apart from all else.
  uint32_t add(const std::string& object, const std::string& symbol);

  /// Compiles on `jobs` threads, 0 meaning one per core.
  Linked link(unsigned jobs, const Progress& progress) const;

  /// A kernel as text: in this form, or else as loops.
  std::string list(uint32_t kernel, const std::string& title, std::optional<CodeForm> form) const;

 private:
  std::vector<Code> generate(unsigned jobs, const Progress& progress) const;

  Target target_;
  struct Prebuilt {
    FlatImage image;
    uint32_t stack_bytes;
  };

  std::vector<std::variant<Kernel, Prebuilt>> kernels_;
  FingerprintMap<uint32_t> generated_;
  std::map<std::string, uint32_t> prebuilt_;
};

}  // namespace kpack
