// Runs packs on their streams and on a shared pool, from two threads. It is built with
// ThreadSanitizer, which cannot see into generated code, so each kernel's reads and writes are
// replayed where it can: two tasks that the events leave unordered then show up as a race.
#include <cstring>
#include <thread>

#include "kpack/session.hpp"

using namespace kpack::runtime;

namespace {

class TouchingQueue : public Queue {
 public:
  explicit TouchingQueue(std::unique_ptr<Queue> inner) : inner_(std::move(inner)) {}

  void execute(const kpack_task& task) override {
    inner_->execute(task);
    if (task.kind != KPACK_TASK_LAUNCH) return;
    const auto& launch = reinterpret_cast<const kpack_launch_task&>(task);
    void* const* address = kpack_launch_addresses(&launch);
    for (const kpack_role role : {KPACK_INPUT, KPACK_OUTPUT}) {
      kpack_tensor_info info;
      for (uint32_t i = 0; kpack_kernel_tensor(launch.context, launch.kernel, role, i, KPACK_ACTUAL,
                                               &info, nullptr) == KPACK_OK;
           ++i, ++address) {
        seen_.assign(static_cast<char*>(*address), static_cast<size_t>(info.bytes));
        if (role == KPACK_OUTPUT) std::memcpy(*address, seen_.data(), seen_.size());
      }
    }
  }
  std::shared_ptr<void> record() override { return nullptr; }
  void wait(const std::shared_ptr<void>&) override {}
  void finish() override {}

 private:
  std::unique_ptr<Queue> inner_;
  std::string seen_;
};

class TouchingDevice : public Device {
 public:
  explicit TouchingDevice(const kpack_executor* executor) : host_(host_device(executor)) {}
  std::string soc() const override { return {}; }
  Buffer allocate(size_t bytes) override { return host_->allocate(bytes); }
  void upload(const Buffer& to, const void* from, size_t bytes) override {
    host_->upload(to, from, bytes);
  }
  void download(void* to, const Buffer& from, size_t bytes) override {
    host_->download(to, from, bytes);
  }
  std::unique_ptr<Queue> make_queue() override {
    return std::make_unique<TouchingQueue>(host_->make_queue());
  }
  const kpack_executor* executor() const override { return host_->executor(); }

 private:
  std::shared_ptr<Device> host_;
};

void stress(const Pack& pack, const kpack_executor* executor) {
  Session session(pack, "", std::make_shared<TouchingDevice>(executor));
  std::vector<Buffer> inputs;
  inputs.reserve(session.variant().input_count);
  for (size_t i = 0; i < session.variant().input_count; ++i)
    inputs.push_back(Buffer::of(std::vector<char>(session.input(i).bytes)));
  const std::vector<Buffer> outputs = session.allocate_outputs();
  session.bind(inputs, outputs);
  for (int i = 0; i < 10; ++i) session.run();
}

}  // namespace

int main(int argc, char** argv) {
  kpack_pool* pool = nullptr;
  if (kpack_pool_create(3, &pool, nullptr) != KPACK_OK) return 1;
  for (int i = 1; i < argc; ++i) {
    const Pack pack(argv[i]);
    const std::jthread other([&] { stress(pack, kpack_pool_executor(pool)); });
    stress(pack, kpack_pool_executor(pool));
  }
  kpack_pool_destroy(pool);
}
