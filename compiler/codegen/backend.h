// What the rest of the compiler knows of a kind of processor's code.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "packer/prebuilt_kernel.h"

namespace kpack {

enum class CodeForm : uint8_t { llvm_ir, assembly, object, mlir };

/// Holds the distinct kernels that one processor runs for one target of a pack. They are first all
/// added, then built together, and then placed in the records of the variants that launch them.
class Backend {
 public:
  using Progress = std::function<void(size_t done, size_t total)>;
  /// For each kernel, by its number, what first launches it.
  using Titles = std::map<uint32_t, std::string>;

  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  /// Gives the kernel's number, which is that of an equal kernel if there is one.
  virtual uint32_t add(const PrebuiltKernel& kernel) = 0;

  /// Makes the machine code on `jobs` threads, 0 meaning one per core, and adds it to the pack.
  virtual void build(PackWriter& pack, unsigned jobs, const Progress& progress) = 0;

  /// Records what holds for every variant of the target, whichever kernels it has.
  virtual void describe(schema::VariantT& variant) const = 0;

  /// Records where a built kernel is, and what it needs of its variant.
  virtual void place(uint32_t kernel, schema::KernelT& record, schema::VariantT& variant) const = 0;

  /// The kernels as text, in this form or else as loops. Empty if they have no such form.
  virtual std::string list(const Titles& titles, std::optional<CodeForm> form) const = 0;

 protected:
  /// Calls `action` for each number below `count`, on several threads. If any fail, it throws the
  /// exception of the lowest number.
  static void for_each_kernel(size_t count, unsigned jobs, const Progress& progress,
                              const std::function<void(size_t)>& action);
};

}  // namespace kpack
