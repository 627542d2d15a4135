#include "kpack/session.hpp"

#include <algorithm>
#include <cstring>

#include "runtime/cpp/external_kernels.h"
#include "runtime/cpp/from_core.h"
#include "runtime/host/stacks.h"

namespace kpack::runtime {
namespace {

/// What an output's buffer must hold by now: nothing, until the run has decided its size.
size_t bytes_needed(const kpack_context& context, uint32_t output) {
  const int64_t bytes = context.bound(context.tensors[context.input_count + output].bytes);
  return static_cast<size_t>(std::max<int64_t>(bytes, 0));
}

}  // namespace

Session::Session(Pack pack, const std::string& entry, std::shared_ptr<Device> device,
                 const KernelRegistry& kernels)
    : ShapeInferenceEngine(std::move(pack), entry, device->soc()),
      device_(std::move(device)),
      is_host_(device_->soc().empty()),
      externals_(std::make_unique<ExternalKernels>(context(), variant().kernel_count, kernels)),
      owners_(size_t{variant().input_count} + variant().output_count) {
  if (const size_t bytes = kpack_state_size(&variant()); bytes > 0) {
    bind_state(device_->allocate(bytes));
    reset_state();
  }
}

Session::~Session() = default;

std::vector<Buffer> Session::allocate_outputs() const {
  std::vector<Buffer> buffers;
  buffers.reserve(variant().output_count);
  call(core::forget_growth, std::ref(*context()));
  const bool may_grow = context()->grows && context()->sized;
  for (uint32_t i = 0; i < variant().output_count; ++i) {
    buffers.push_back(
        device_->allocate(may_grow ? bytes_needed(*context(), i) : output(i, KPACK_BOUND).bytes));
  }
  return buffers;
}

void Session::bind(std::span<const Buffer> inputs, std::span<const Buffer> outputs) {
  bind(inputs, outputs, Hold::shared);
}

void Session::bind(std::span<const Buffer> inputs, std::span<const Buffer> outputs, Hold hold) {
  if (inputs.size() != variant().input_count || outputs.size() != variant().output_count) {
    throw Error(KPACK_INVALID_ARGUMENT, "the entry takes " + std::to_string(variant().input_count) +
                                            " inputs and " +
                                            std::to_string(variant().output_count) + " outputs");
  }
  for (uint32_t i = 0; i < inputs.size(); ++i) {
    call(kpack_bind_input, context(), i, inputs[i].data, inputs[i].size);
    if (hold == Hold::shared) owners_[i] = inputs[i].owner;
  }
  for (uint32_t i = 0; i < outputs.size(); ++i) {
    call(kpack_bind_output, context(), i, outputs[i].data, outputs[i].size);
    if (hold == Hold::shared) owners_[inputs.size() + i] = outputs[i].owner;
  }
  if (context()->grows) call(core::forget_growth, std::ref(*context()));
  if (context()->checked) return;  // The shapes are those of the last run.

  if (const size_t bytes = arena_size(); bytes > arena_.size) arena_ = device_->allocate(bytes);
  call(kpack_bind_arena, context(), arena_.data, arena_.size);
  int64_t host_bytes = 0;
  call(kpack_host_arena_size, context(), KPACK_ACTUAL, &host_bytes);
  if (const auto bytes = static_cast<size_t>(host_bytes); bytes > host_arena_.size)
    host_arena_ = host_device()->allocate(bytes);
  call(kpack_bind_host_arena, context(), host_arena_.data, host_arena_.size);
}

Buffer Session::output_buffer(size_t index) const {
  if (index >= variant().output_count)
    throw Error(KPACK_INVALID_ARGUMENT, "there is no output " + std::to_string(index));
  const size_t number = variant().input_count + index;
  const core::Buffer& bound = context()->buffers()[core::first_input_buffer + number];
  return {bound.data, bound.size, owners_[number]};
}

void Session::set_seed(uint32_t seed) { kpack_set_seed(context(), seed_ = seed); }

void Session::bind_state(Buffer memory) {
  call(kpack_bind_state, context(), memory.data, memory.size);
  state_ = std::move(memory);
}

void Session::reset_state() { call(kpack_reset_state, context()); }

int64_t Session::state_length() const {
  int64_t length = 0;
  call(kpack_state_length, context(), &length);
  return length;
}

void Session::cut_state(int64_t length) { call(kpack_cut_state, context(), length); }

void Session::grow() {
  const size_t arena_bytes = arena_size();
  uint64_t total = arena_bytes;
  for (uint32_t i = 0; i < variant().output_count; ++i)
    total = std::min<uint64_t>(total + bytes_needed(*context(), i), INT64_MAX);
  if (total > max_memory_) {
    throw Error(KPACK_NEEDS_MEMORY, "the values of the inputs call for " + std::to_string(total) +
                                        " bytes of memory, past the limit of " +
                                        std::to_string(max_memory_));
  }
  for (uint32_t i = 0; i < variant().output_count; ++i) {
    if (bytes_needed(*context(), i) <= output_buffer(i).size) continue;
    const Buffer larger = device_->allocate(bytes_needed(*context(), i));
    call(kpack_bind_output, context(), i, larger.data, larger.size);
    owners_[variant().input_count + i] = larger.owner;
  }
  if (arena_bytes <= arena_.size) return;
  // Doubling keeps a loop that grows on every trip from copying the arena on each.
  const Buffer larger = device_->allocate(
      std::max<uint64_t>(arena_bytes, std::min<uint64_t>(2 * arena_.size, max_memory_)));
  if (arena_.size > 0) std::memcpy(larger.data, arena_.data, arena_.size);
  call(kpack_bind_arena, context(), larger.data, larger.size);
  arena_ = larger;
}

TaskList Session::tasks(uint32_t stream) const {
  TaskList list;
  kpack_status status = KPACK_MORE;
  for (uint32_t cursor = 0; status == KPACK_MORE;) {
    // The context has room for the largest task, so this much has too.
    const size_t room = variant().context_size + 1024;
    const size_t start = list.words.size();
    list.words.resize(start + room / sizeof(uint64_t) + 1);
    size_t used = 0;
    status = call(kpack_generate, context(), stream, &cursor, &list.words[start], room, &used);
    list.words.resize(start + used / sizeof(uint64_t));
  }
  return list;
}

void Session::run_phases(const std::function<void()>& run_phase) {
  externals_->unwrapping([&] {
    if (seed_ != 0) set_seed(seed_);
    call(kpack_begin, context());
    for (kpack_status status = KPACK_MORE; status != KPACK_OK;
         status = call(kpack_advance, context())) {
      if (status == KPACK_NEEDS_MEMORY) {
        grow();
      } else {
        run_phase();
      }
    }
  });
}

void Session::run(Queue& queue) {
  run_phases([&] {
    const TaskList list = tasks(KPACK_ALL_STREAMS);
    for (const kpack_task* task : list.tasks()) {
      if (!is_event(*task)) queue.execute(*task);
    }
    queue.finish();
  });
}

/// Tasks are handed out in the plan's serial order, so an event is recorded before it is waited
/// for.
void Session::run_phase_on_streams() {
  const auto list = std::make_shared<const TaskList>(tasks(KPACK_ALL_STREAMS));
  std::vector<Event> events(variant().event_count);
  for (const kpack_task* task : list->tasks()) {
    Stream& stream = *streams_[task->stream];
    if (!is_event(*task)) {
      stream.enqueue([list, task](Queue& queue) { queue.execute(*task); });
    } else if (Event& event = events[reinterpret_cast<const kpack_event_task*>(task)->event];
               task->kind == KPACK_TASK_EVENT_RECORD) {
      event = stream.record();
    } else {
      stream.wait(event);
    }
  }
  std::exception_ptr failure;
  for (const auto& stream : streams_) {
    try {
      stream->synchronize();
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

bool Session::runs_inline() const {
  // Any thread has room for small frames, and a short run should not pay for asking.
  return is_host_ && variant().stream_count == 1 &&
         (variant().stack_bytes <= stack_margin ||
          kpack_check_stack(&variant(), nullptr) == KPACK_OK);
}

void Session::run() {
  if (runs_inline()) {
    externals_->unwrapping([&] {
      if (seed_ != 0) set_seed(seed_);
      for (auto go = kpack_run; call(go, context(), device_->executor()) == KPACK_NEEDS_MEMORY;
           go = kpack_resume)
        grow();
    });
    return;
  }
  while (streams_.size() < variant().stream_count)
    streams_.push_back(
        std::make_unique<Stream>(device_, Stream::Mode::asynchronous, variant().stack_bytes));
  run_phases([&] { run_phase_on_streams(); });
}

}  // namespace kpack::runtime
