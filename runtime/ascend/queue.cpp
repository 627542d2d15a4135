// Carries tasks out on an ACL stream.
#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/ascend/device.h"
#include "runtime/cpp/from_core.h"

namespace kpack::runtime {
namespace {

using core::KernelField;
using core::TbeField;

class AscendQueue : public Queue {
 public:
  explicit AscendQueue(std::shared_ptr<AscendDevice> device) : device_(std::move(device)) {
    const Acl& acl = device_->enter();
    Acl::Handle stream = nullptr;
    acl.create_stream(&stream);
    stream_ = device_->own(stream, acl.destroy_stream);
  }

  void execute(const kpack_task& task) override {
    const auto& launch = reinterpret_cast<const kpack_launch_task&>(task);
    const auto& fill = reinterpret_cast<const kpack_memset_task&>(task);
    const auto& copy = reinterpret_cast<const kpack_memcpy_task&>(task);
    if (task.kind == KPACK_TASK_LAUNCH && launch.kernel_kind == KPACK_KERNEL_TBE) {
      start(launch);
    } else if (task.kind == KPACK_TASK_MEMSET && fill.on_device != 0) {
      start_fill(fill.destination, fill.bytes, fill.pattern);
    } else if (task.kind == KPACK_TASK_MEMCPY && (copy.to_device != 0 || copy.from_device != 0)) {
      start(copy);
    } else {
      finish();
      call(kpack_execute, &task, device_->executor());
    }
  }

  std::shared_ptr<void> record() override {
    const Acl& acl = busy();
    Acl::Handle event = nullptr;
    acl.create_event(&event);
    const std::shared_ptr<void> mark = in_use_.emplace_back(device_->own(event, acl.destroy_event));
    acl.record_event(event, stream_.get());
    return mark;
  }

  void wait(const std::shared_ptr<void>& mark) override {
    in_use_.push_back(mark);
    busy().wait_event(stream_.get(), mark.get());
  }

  void finish() override {
    if (acl_ == nullptr) return;
    const Acl& acl = *std::exchange(acl_, nullptr);
    const auto released_on_return = std::exchange(in_use_, {});
    try {
      device_->enter();
    } catch (const Error&) {
      acl.synchronize_stream.unchecked(stream_.get());  // Its memory is about to go.
      throw;
    }
    acl.synchronize_stream(stream_.get());
  }

 private:
  const Acl& busy() { return *(acl_ = &device_->enter()); }

  /// Device memory that lasts until the stream is done, holding `bytes` of `data`.
  void* stage(size_t size, const void* data = nullptr, size_t bytes = 0) {
    const Buffer buffer = device_->allocate(size);
    in_use_.push_back(buffer.owner);
    device_->upload(buffer, data, bytes);
    return buffer.data;
  }

  void start_fill(void* destination, size_t bytes, uint32_t pattern) {
    if (bytes == 0) return;
    const Acl& acl = busy();
    if (pattern == (pattern & 0xff) * 0x01010101U) {
      acl.fill_async(destination, bytes, static_cast<int32_t>(pattern & 0xff), bytes,
                     stream_.get());
      return;
    }
    const std::vector<uint32_t> words(bytes / 4 + 1, pattern);
    acl.copy_async(destination, bytes, stage(bytes, words.data(), bytes), bytes,
                   Acl::device_to_device, stream_.get());
  }

  /// Host memory here is pageable, which only a synchronous copy may take.
  void start(const kpack_memcpy_task& copy) {
    if (copy.bytes == 0) return;
    if (copy.to_device != 0 && copy.from_device != 0) {
      busy().copy_async(copy.destination, copy.bytes, copy.source, copy.bytes,
                        Acl::device_to_device, stream_.get());
      return;
    }
    finish();
    device_->enter().copy(copy.destination, copy.bytes, copy.source, copy.bytes,
                          copy.to_device != 0 ? Acl::host_to_device : Acl::device_to_host);
  }

  /// Asks the application for the tiling, and makes the workspaces that it calls for.
  Tiling tile(const kpack_launch_task& task, const core::Table& kernel, std::vector<void*>& block) {
    const KernelInfo info = kernel_info(task.context, task.kernel, KPACK_ACTUAL);
    if (!device_->options().tiling)
      throw Error(KPACK_INVALID_ARGUMENT,
                  info.name + " needs tiling at run time, but the device has no tiling callback");
    Tiling tiling = device_->options().tiling(info, attributes_of(kernel.table(KernelField::op)));
    const auto capacity = kernel.table(KernelField::tbe).get<uint32_t>(TbeField::tiling_capacity);
    if (tiling.workspace_sizes.size() != info.workspaces.size() || tiling.data.size() > capacity ||
        tiling.block_dim == 0) {
      throw Error(KPACK_INVALID_ARGUMENT,
                  "the tiling of " + info.name + " must have a block_dim above 0, " +
                      std::to_string(info.workspaces.size()) + " workspace sizes and at most " +
                      std::to_string(capacity) + " bytes of data");
    }
    const size_t first = block.size() - info.workspaces.size();
    for (size_t i = 0; i < info.workspaces.size(); ++i) {
      const size_t bytes = (tiling.workspace_sizes[i] + 31) / 32 * 32;
      if (bytes <= info.workspaces[i].bytes) continue;
      block[first + i] = stage(bytes);
      for (const core::Clean& clean : kernel.vector<core::Clean>(KernelField::cleans)) {
        if (clean.argument == first + i) start_fill(block[first + i], bytes, clean.pattern);
      }
    }
    return tiling;
  }

  static std::string function_for(const core::Table& tbe, uint64_t key) {
    const auto keys = tbe.vector<uint64_t>(TbeField::keys);
    if (keys.size == 0) return tbe.string(TbeField::function);
    const auto* found = std::ranges::find(keys, key);
    if (found == keys.end())
      throw Error(KPACK_NOT_FOUND,
                  "the kernel has no function for the tiling key " + std::to_string(key));
    return tbe.string(TbeField::functions, static_cast<uint32_t>(found - keys.begin()));
  }

  /// They lie side by side, as in a C struct, and zeros fill the last slot.
  static void append_scalars(core::Span<uint32_t> scalars, std::vector<void*>& block) {
    if (scalars.size == 0) return;
    const size_t first = block.size();
    const size_t bytes = scalars.size * sizeof(uint32_t);
    block.resize(first + (bytes + sizeof(void*) - 1) / sizeof(void*));
    std::memcpy(static_cast<void*>(&block[first]), scalars.data, bytes);
  }

  void start(const kpack_launch_task& task) {
    const Acl& acl = busy();
    const core::Table kernel = task.context->kernel(task.kernel);
    const core::Table tbe = kernel.table(KernelField::tbe);
    std::vector<void*> block(kpack_launch_addresses(&task),
                             kpack_launch_addresses(&task) + task.address_count);
    const auto data = tbe.vector<uint8_t>(TbeField::tiling);
    const Tiling tiling = tbe.get<uint8_t>(TbeField::tiled_at_run_time) != 0
                              ? tile(task, kernel, block)
                              : Tiling{0, task.block_dim, {}, {data.begin(), data.end()}};
    for (const uint32_t slot : tbe.vector<uint32_t>(TbeField::null_slots)) {
      block.insert(block.begin() + static_cast<ptrdiff_t>(std::min<size_t>(slot, block.size())),
                   nullptr);
    }
    if (tbe.get<uint8_t>(TbeField::synchronises) != 0)
      block.insert(block.begin(), acl.synchronisation_address());
    if (const auto capacity = tbe.get<uint32_t>(TbeField::tiling_capacity); capacity > 0)
      block.push_back(stage(capacity, tiling.data.data(), tiling.data.size()));
    if (tbe.get<uint8_t>(TbeField::takes_overflow_status) != 0)
      block.push_back(acl.overflow_status());
    append_scalars(tbe.vector<uint32_t>(TbeField::scalars), block);

    const Acl::Handle function =
        device_->function(task.context->pack, tbe, function_for(tbe, tiling.key));
    const size_t bytes = block.size() * sizeof(void*);
    acl.launch(function, tiling.block_dim, stage(bytes, block.data(), bytes), bytes, stream_.get());
  }

  std::shared_ptr<AscendDevice> device_;
  std::shared_ptr<void> stream_;
  const Acl* acl_ = nullptr;  ///< Set while the stream may have work.
  std::vector<std::shared_ptr<void>> in_use_;
};

}  // namespace

std::unique_ptr<Queue> AscendDevice::make_queue() {
  return std::make_unique<AscendQueue>(shared_from_this());
}

}  // namespace kpack::runtime
