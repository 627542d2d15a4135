#pragma once

#include <mutex>

#include "kpack/ascend.hpp"
#include "runtime/ascend/acl.h"
#include "runtime/core/context.h"

namespace kpack::runtime {

/// Every handle that it gives out keeps it open.
class AscendDevice : public Device, public std::enable_shared_from_this<AscendDevice> {
 public:
  explicit AscendDevice(AscendOptions options);
  ~AscendDevice() override;

  std::string soc() const override { return soc_; }
  Buffer allocate(size_t bytes) override;
  void upload(const Buffer& to, const void* from, size_t bytes) override;
  void download(void* to, const Buffer& from, size_t bytes) override;
  std::unique_ptr<Queue> make_queue() override;
  const kpack_executor* executor() const override { return options_.executor; }

  const AscendOptions& options() const { return options_; }

  /// The library, with this device's context current on the calling thread.
  const Acl& enter() const;

  /// Takes charge of a handle, to end it with `destroy` in this device's context.
  std::shared_ptr<void> own(Acl::Handle handle, const Acl::Function<Acl::Handle>& destroy);

  /// A function of a TBE kernel's binary, which is loaded the first time.
  Acl::Handle function(const uint8_t* pack, const core::Table& tbe, const std::string& name);

 private:
  struct Binary {
    std::vector<uint8_t> bytes;  ///< A copy, since the pack may close first.
    Acl::Handle handle = nullptr;
    std::map<std::string, Acl::Handle> functions;
  };

  /// For destructors, which have nobody to report to.
  void try_to_enter() const;

  AscendOptions options_;
  std::unique_ptr<const Acl> acl_;
  Acl::Handle context_ = nullptr;
  std::string soc_;
  std::mutex mutex_;
  std::map<std::string, Binary> binaries_;  ///< By SHA-256.
};

}  // namespace kpack::runtime
