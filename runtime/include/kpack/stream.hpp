#pragma once

#include <functional>

#include "kpack/tasks.h"
#include "kpack/types.hpp"

namespace kpack::runtime {

/// Task records, end to end, and whatever they point into.
struct TaskList {
  std::vector<uint64_t> words;
  std::vector<std::shared_ptr<const void>> owners;

  std::vector<const kpack_task*> tasks() const;
};

/// A device's side of one stream. One thread at a time calls it.
class Queue {
 public:
  virtual ~Queue() = default;
  /// Starts a launch, memset or memcpy, after all that came before.
  virtual void execute(const kpack_task& task) = 0;
  /// Marks the present point, for another queue of the same device to wait for.
  virtual std::shared_ptr<void> record() = 0;
  virtual void wait(const std::shared_ptr<void>& mark) = 0;
  /// Returns, or throws, only when nothing is running any more.
  virtual void finish() = 0;
};

/// What holds memory and carries tasks out. Threads may share one.
class Device {
 public:
  virtual ~Device() = default;
  /// Empty for the host.
  virtual std::string soc() const = 0;
  /// Aligned to 64 bytes.
  virtual Buffer allocate(size_t bytes) = 0;
  /// These two are synchronous, and know nothing of streams.
  virtual void upload(const Buffer& to, const void* from, size_t bytes) = 0;
  virtual void download(void* to, const Buffer& from, size_t bytes) = 0;
  virtual std::unique_ptr<Queue> make_queue() = 0;
  /// What runs the blocks of CPU kernels; null for the launching thread alone.
  virtual const kpack_executor* executor() const = 0;
};

/// The CPU. `executor`, such as a `kpack_pool`'s, stays the caller's and must outlive the device.
std::shared_ptr<Device> host_device(const kpack_executor* executor = nullptr);

/// A point in a stream. Copies are the same event.
class Event {
 private:
  friend class Stream;
  struct State;
  std::shared_ptr<State> state_;
};

/// Runs work in order. After a failure it skips the rest, until `synchronize` reports that.
/// Its events are still reached, and pass the failure on, so no other stream is left waiting.
class Stream {
 public:
  enum class Mode : uint8_t {
    asynchronous,  ///< On a thread of its own.
    immediate,     ///< On the calling thread, before each call returns.
  };

  /// Its thread suits any variant whose `stack_bytes` is at most this, or
  /// KPACK_DEFAULT_STACK_BYTES.
  explicit Stream(std::shared_ptr<Device> device = host_device(), Mode mode = Mode::asynchronous,
                  uint32_t stack_bytes = 0);
  /// Waits for the work, and drops any failure.
  ~Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  /// The list's event tasks are skipped: they belong to a `Session`'s streams.
  void enqueue(TaskList list);
  /// `work` and what it holds live until the device has finished with it.
  void enqueue(std::function<void(Queue&)> work);

  Event record();
  /// An event that was never recorded is no reason to wait.
  void wait(const Event& event);

  /// Waits for all work so far, and throws the first failure since the last call.
  void synchronize();

  const std::shared_ptr<Device>& device() const { return device_; }
  Mode mode() const { return mode_; }

 private:
  class Worker;
  std::shared_ptr<Device> device_;
  Mode mode_;
  std::unique_ptr<Worker> worker_;
};

}  // namespace kpack::runtime
