#include <cstring>

#include "kpack/stream.hpp"
#include "runtime/cpp/from_core.h"
#include "runtime/host/system.h"

namespace kpack::runtime {
namespace {

/// Each task is done when `execute` returns, so there is nothing to mark or wait for.
class HostQueue : public Queue {
 public:
  explicit HostQueue(const kpack_executor* executor) : executor_(executor) {}
  void execute(const kpack_task& task) override { call(kpack_execute, &task, executor_); }
  std::shared_ptr<void> record() override { return nullptr; }
  void wait(const std::shared_ptr<void>&) override {}
  void finish() override {}

 private:
  const kpack_executor* executor_;
};

class HostDevice : public Device {
 public:
  explicit HostDevice(const kpack_executor* executor) : executor_(executor) {}

  std::string soc() const override { return {}; }

  Buffer allocate(size_t bytes) override {
    // An empty buffer has an address too.
    void* data = bytes < SIZE_MAX / 4 ? system::allocate(bytes + 1) : nullptr;
    if (data == nullptr)
      throw Error(KPACK_SYSTEM_ERROR,
                  "out of memory for a buffer of " + std::to_string(bytes) + " bytes");
    return {data, bytes, {data, system::deallocate}};
  }

  void upload(const Buffer& to, const void* from, size_t bytes) override {
    copy(to.data, from, bytes, to);
  }
  void download(void* to, const Buffer& from, size_t bytes) override {
    copy(to, from.data, bytes, from);
  }
  std::unique_ptr<Queue> make_queue() override { return std::make_unique<HostQueue>(executor_); }
  const kpack_executor* executor() const override { return executor_; }

 private:
  static void copy(void* to, const void* from, size_t bytes, const Buffer& buffer) {
    if (bytes > buffer.size)
      throw Error(KPACK_BUFFER_TOO_SMALL, "a copy is longer than its buffer");
    if (bytes > 0) std::memcpy(to, from, bytes);
  }

  const kpack_executor* executor_;
};

}  // namespace

std::shared_ptr<Device> host_device(const kpack_executor* executor) {
  return std::make_shared<HostDevice>(executor);
}

}  // namespace kpack::runtime
