#pragma once

#include "compiler/codegen/cpu/generate_code.h"
#include "packer/flat_image.h"

namespace kpack {

/// Takes loop nests through LLVM, and links them and the user's objects into one code segment.
class CpuBackend : public Backend {
 public:
  explicit CpuBackend(Target target) : target_(std::move(target)) {}

  uint32_t add(Kernel kernel);
  /// A function of the user's own object, which is linked apart from all else.
  uint32_t add(const PrebuiltKernel& kernel) override;

  void build(PackWriter& pack, unsigned jobs, const Progress& progress) override;
  void describe(schema::VariantT& variant) const override;
  void place(uint32_t kernel, schema::KernelT& record, schema::VariantT& variant) const override;
  std::string list(const Titles& titles, std::optional<CodeForm> form) const override;

 private:
  struct Prebuilt {
    FlatImage image;
    uint32_t stack_bytes;
  };

  struct Function {
    uint32_t offset;
    uint32_t stack_bytes;
  };

  /// Gives the image, and fills in `functions_`.
  std::vector<std::byte> link(const std::vector<Code>& codes);
  void require_cpu(schema::VariantT& variant) const;

  Target target_;
  std::vector<std::variant<Kernel, Prebuilt>> kernels_;
  FingerprintMap<uint32_t> generated_;
  std::map<std::string, uint32_t> prebuilt_;

  uint32_t segment_ = 0;
  std::vector<Function> functions_;  ///< By kernel number.
};

}  // namespace kpack
