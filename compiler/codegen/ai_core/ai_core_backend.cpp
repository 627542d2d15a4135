#include "compiler/codegen/ai_core/ai_core_backend.h"

#include <fmt/format.h>

#include <utility>

#include "compiler/ir/print.h"
#include "packer/ascend/bishengir.h"
#include "packer/support/error.h"

namespace kpack {
namespace {

class AiCoreBackend : public Backend {
 public:
  explicit AiCoreBackend(const Accelerator& chip) : chip_(chip) {}

  uint32_t add(const PrebuiltKernel& kernel) override {
    if (!kernel.source.empty()) {
      const auto [known, is_new] = generated_.try_emplace(kernel.tbe.function, kernels_.size());
      if (!is_new) return known->second;
    }
    kernels_.push_back(kernel);
    return static_cast<uint32_t>(kernels_.size() - 1);
  }

  void build(PackWriter& pack, unsigned jobs, const Progress& progress) override {
    if (!generated_.empty()) {
      const Bishengir compiler(chip_.core.value().last_tool);
      for_each_kernel(kernels_.size(), jobs, progress, [&](size_t i) {
        if (!kernels_[i].source.empty()) kernels_[i] = compiler.build(kernels_[i], chip_.platform);
      });
    }
    for (PrebuiltKernel& kernel : kernels_) kernel.add_binary(pack);
  }

  void describe(schema::VariantT& variant) const override { variant.soc = chip_.platform.soc; }

  void place(uint32_t kernel, schema::KernelT& record, schema::VariantT& variant) const override {
    kernels_[kernel].place(record, variant);
  }

  /// One module. The vendor's compiler allows it a single entry, so only the first keeps its mark.
  std::string list(const Titles& titles, std::optional<CodeForm> form) const override {
    if (form != CodeForm::mlir) return {};
    std::string text = fmt::format("// For bishengir-compile {}\n",
                                   fmt::join(Bishengir::flags(chip_.platform), " "));
    bool has_entry = false;
    for (const auto& [number, title] : titles) {
      const PrebuiltKernel& kernel = kernels_[number];
      if (kernel.source.empty()) {
        text += fmt::format("\n// {} has a TBE binary already\n", on_one_line(title));
        continue;
      }
      std::string source = kernel.source;
      if (std::exchange(has_entry, true))
        source.replace(source.find(entry_mark), entry_mark.size(), device_function_mark);
      text += fmt::format("\n// block_dim {}, first used by {}\n{}", kernel.block_dim,
                          on_one_line(title), source);
    }
    return text;
  }

 private:
  const Accelerator& chip_;
  std::vector<PrebuiltKernel> kernels_;
  std::map<std::string, uint32_t> generated_;  ///< By name, which is a digest of the source.
};

}  // namespace

std::unique_ptr<Backend> make_ai_core_backend(const Accelerator& chip) {
  return std::make_unique<AiCoreBackend>(chip);
}

}  // namespace kpack
