#pragma once

#include <functional>
#include <memory>
#include <string>

#include "compiler/ir/array.h"
#include "kpack/host.h"

namespace kpack::cli {

/// Calls into the runtime, and throws an Error if that fails.
void succeed(const std::function<kpack_status(kpack_error*)>& call);

using Module = std::unique_ptr<kpack_module, decltype(&kpack_module_close)>;

/// Opens a pack and, if `verifies`, checks all of it.
Module open_module(const std::string& path, bool verifies);

/// One entry of a pack, with the memory and threads to run it on.
class Session {
 public:
  /// An empty `entry` means the only one.
  Session(kpack_module* module, const std::string& entry, unsigned threads);

  const kpack_variant& variant() const { return variant_; }
  kpack_context* context() const { return context_; }
  const kpack_executor* executor() const { return kpack_pool_executor(pool_.get()); }

  /// Reads `[NAME=]FILE` arguments, in the entry's order if unnamed. An input left out is empty.
  std::vector<Array> read_inputs(const std::vector<std::string>& arguments) const;
  kpack_tensor_info input(uint32_t index) const;

  /// Infers shapes from the inputs, and allocates and binds everything.
  void bind(std::vector<Array> inputs);
  void run() const;
  std::vector<std::pair<std::string, Array>> outputs() const;

 private:
  using Memory = std::unique_ptr<void, decltype(&std::free)>;
  void* allocate(int64_t bytes);

  kpack_variant variant_ = {};
  kpack_context* context_ = nullptr;
  std::unique_ptr<kpack_pool, decltype(&kpack_pool_destroy)> pool_{nullptr, kpack_pool_destroy};
  std::vector<Memory> memory_;
  std::vector<const std::byte*> outputs_;
};

}  // namespace kpack::cli
