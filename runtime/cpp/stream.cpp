#include "kpack/stream.hpp"

#include <condition_variable>
#include <deque>
#include <future>
#include <utility>

#include "runtime/cpp/from_core.h"
#include "runtime/host/stacks.h"
#include "runtime/host/system.h"

namespace kpack::runtime {

struct Event::State {
  const Device* device = nullptr;
  std::promise<std::shared_ptr<void>> reached;
  std::shared_future<std::shared_ptr<void>> mark = reached.get_future().share();
};

/// Feeds a queue, from a thread of its own or from the caller's.
class Stream::Worker {
 public:
  struct Item {
    std::function<void(Queue&)> work;
    std::shared_ptr<Event::State> event;  ///< Reached whether or not the stream has failed.
  };

  Worker(std::unique_ptr<Queue> queue, Mode mode, uint32_t stack_bytes) : queue_(std::move(queue)) {
    if (mode == Mode::immediate) return;
    const auto work = [](void* self) noexcept { static_cast<Worker*>(self)->serve(); };
    if (const system::Failure cause =
            system::start_thread(work, this, thread_stack_bytes(stack_bytes), thread_))
      throw Error(KPACK_SYSTEM_ERROR, std::string("cannot start a thread: ") + cause);
  }

  ~Worker() {
    {
      const std::scoped_lock lock(mutex_);
      closing_ = true;
    }
    changed_.notify_all();
    if (thread_ != nullptr) system::join(thread_);
  }

  void add(Item item) {
    std::unique_lock lock(mutex_);
    pending_.push_back(std::move(item));
    if (thread_ != nullptr) {
      changed_.notify_all();
    } else if (!busy_) {
      drain(lock);
    }
  }

  void synchronize() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return pending_.empty() && !busy_; });
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  void serve() {
    std::unique_lock lock(mutex_);
    while (!closing_ || !pending_.empty()) {
      changed_.wait(lock, [&] { return closing_ || !pending_.empty(); });
      drain(lock);
    }
  }

  /// `failure_` belongs to this thread while `busy_` is set.
  void drain(std::unique_lock<std::mutex>& lock) {
    for (busy_ = true; !pending_.empty(); lock.lock()) {
      std::deque<Item> batch = std::exchange(pending_, {});
      lock.unlock();
      for (const Item& item : batch) start(item);
      attempt([&] { queue_->finish(); });
      batch.clear();
    }
    busy_ = false;
    changed_.notify_all();
  }

  void start(const Item& item) {
    if (!failure_)
      attempt([&] {
        item.event ? item.event->reached.set_value(queue_->record()) : item.work(*queue_);
      });
    if (failure_ && item.event) item.event->reached.set_exception(failure_);
  }

  void attempt(const std::function<void()>& action) {
    try {
      action();
    } catch (...) {
      if (!failure_) failure_ = std::current_exception();
    }
  }

  std::unique_ptr<Queue> queue_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Item> pending_;
  bool busy_ = false;
  bool closing_ = false;
  std::exception_ptr failure_;
  system::Thread* thread_ = nullptr;
};

std::vector<const kpack_task*> TaskList::tasks() const {
  std::vector<const kpack_task*> records;
  for (size_t at = 0; at < words.size(); at += records.back()->size / sizeof(uint64_t)) {
    records.push_back(reinterpret_cast<const kpack_task*>(&words[at]));
    if (records.back()->size < sizeof(kpack_task))
      throw Error(KPACK_INVALID_ARGUMENT, "a task record has no size");
  }
  return records;
}

Stream::Stream(std::shared_ptr<Device> device, Mode mode, uint32_t stack_bytes)
    : device_(std::move(device)),
      mode_(mode),
      worker_(std::make_unique<Worker>(device_->make_queue(), mode, stack_bytes)) {}

Stream::~Stream() = default;

void Stream::enqueue(std::function<void(Queue&)> work) { worker_->add({std::move(work), nullptr}); }

void Stream::enqueue(TaskList list) {
  enqueue([list = std::move(list)](Queue& queue) {
    for (const kpack_task* task : list.tasks()) {
      if (!is_event(*task)) queue.execute(*task);
    }
  });
}

Event Stream::record() {
  Event event;
  event.state_ = std::make_shared<Event::State>();
  event.state_->device = device_.get();
  worker_->add({nullptr, event.state_});
  return event;
}

void Stream::wait(const Event& event) {
  if (!event.state_) return;
  enqueue([state = event.state_, device = device_.get()](Queue& queue) {
    const std::shared_ptr<void>& mark = state->mark.get();
    if (!mark) return;
    if (state->device != device)
      throw Error(KPACK_INVALID_ARGUMENT,
                  "the event is another device's: synchronize its stream instead");
    queue.wait(mark);
  });
}

void Stream::synchronize() { worker_->synchronize(); }

}  // namespace kpack::runtime
