// A strict stand-in for the vendor's ACL library. It is no device: it only holds its caller to the
// documented rules.
//
// - Every call needs aclInit, and a current context on its thread.
// - A device pointer faults if the host touches it, and each kind of copy checks both its ends.
// - Nothing queued happens until a stream is synchronised. Only then are pointers checked again, so
//   freeing early, reading early or leaving out an event all show.
// - The library must be finalised before the process starts to exit.
// - Each kernel runs as a twin on the CPU: see `run_library` and `run_twin`.
//
// ACL_DOUBLE_SOC names the SoC. ACL_DOUBLE_FAIL_AT=N fails the Nth call. At exit it writes the
// calls made, the arguments of each launch, the rules broken and the objects left to the file
// ACL_DOUBLE_REPORT. With ACL_DOUBLE_OLD defined, it is a release that does not count its users.
#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

enum Status : int {
  ok = 0,
  bad_parameter = 100000,
  initialised_twice = 100002,
  internal_error = 507000
};
enum CopyKind : int { host_to_device = 1, device_to_host = 2, device_to_device = 3 };

constexpr uintptr_t device_base = uintptr_t{0xd0} << 56;  // Not canonical, so it faults.
constexpr uintptr_t sync_address = 0x5c5c00;
constexpr uintptr_t overflow_address = 0x0f0f00;

std::string soc_name() {
  const char* name = std::getenv("ACL_DOUBLE_SOC");
  return name != nullptr ? name : "Ascend310";
}

void require(bool holds, const char* rule) {
  if (!holds) throw std::logic_error(rule);
}

struct Stream {
  std::deque<std::function<void()>> work;
  uint64_t done = 0;

  void run_until(uint64_t count) {
    while (done < count && !work.empty()) {
      const auto item = std::move(work.front());
      work.pop_front();
      ++done;
      item();
    }
  }
};

struct Event {
  std::shared_ptr<Stream> stream;
  uint64_t position = 0;
};

struct Binary {
  std::string bytes;
  const void* original;
};

/// Handles that are never reused, so that a stale one is always caught.
template <typename Object>
struct Handles {
  void* add(Object object) {
    return live
        .emplace(reinterpret_cast<void*>(++issued), std::make_shared<Object>(std::move(object)))
        .first->first;
  }
  const std::shared_ptr<Object>& operator[](void* handle) const {
    require(live.contains(handle), "a handle is not live");
    return live.at(handle);
  }
  void end(void* handle) { require(live.erase(handle) == 1, "a handle is not live"); }

  std::map<void*, std::shared_ptr<Object>> live;
  uintptr_t issued = 0;
};

struct State {
  ~State() {
    const char* path = std::getenv("ACL_DOUBLE_REPORT");
    if (path == nullptr) return;
    std::ofstream report(path);
    report << log;
    const size_t left = memory.size() + streams.live.size() + events.live.size() +
                        binaries.live.size() + static_cast<size_t>(device_users);
    if (left > 0 || initialised > 0)
      report << "violation: " << left << " objects are left, or aclFinalize was not called\n";
  }

  /// The host bytes behind a range of device memory.
  char* resolve(const void* pointer, size_t bytes) {
    const auto address = reinterpret_cast<uintptr_t>(pointer);
    auto block = memory.upper_bound(address);
    require(block != memory.begin(), "not a live device pointer");
    --block;
    require(address - block->first + bytes <= block->second.size(), "not a live device range");
    return block->second.data() + (address - block->first);
  }

  std::mutex mutex;
  int initialised = 0;  ///< How many calls of aclInit have yet to be matched.
  bool is_exiting = false;
  int device_users = 0;
  int calls = 0;
  std::string log;
  std::map<uintptr_t, std::vector<char>> memory;
  uintptr_t next_address = device_base;
  Handles<Stream> streams;
  Handles<Event> events;
  Handles<Binary> binaries;
  std::map<void*, std::pair<void*, std::string>> functions;
} state;

thread_local const void* current_context = nullptr;

enum class Needs : uint8_t { nothing, initialisation, context };

/// A call that ends something does so even when it is made to fail: its caller could do no more.
int call(const char* name, Needs needs, const std::function<void()>& action,
         bool always_acts = false) {
  const std::scoped_lock lock(state.mutex);
  const char* fail_at = std::getenv("ACL_DOUBLE_FAIL_AT");
  const bool fails = fail_at != nullptr && ++state.calls == std::stoi(fail_at);
  state.log += std::string(name) + '\n';
  try {
    require(needs == Needs::nothing || state.initialised > 0, "aclInit has not been called");
    require(needs != Needs::context || (current_context == &state && state.device_users > 0),
            "the thread has no context");
    if (!fails || always_acts) action();
    return fails ? internal_error : ok;
  } catch (const std::logic_error& broken) {
    state.log += std::string("violation: ") + name + ": " + broken.what() + '\n';
    return bad_parameter;
  }
}

int ending(const char* name, const std::function<void()>& action) {
  return call(name, Needs::context, action, true);
}

int finalise(const char* name, int users_left) {
  const auto action = [&] {
    require(!state.is_exiting, "the process is already exiting");
    require(users_left > 0 || state.device_users == 0, "a device is still in use");
    state.initialised = users_left;
  };
  return call(name, Needs::initialisation, action, true);
}

void copy(void* to, size_t room, const void* from, size_t bytes, int kind) {
  const auto side = [&](const void* pointer, bool on_device) {
    require(on_device || reinterpret_cast<uintptr_t>(pointer) < device_base,
            "a device pointer is given as the host's");
    return on_device ? state.resolve(pointer, bytes) : const_cast<void*>(pointer);
  };
  require(bytes <= room && bytes > 0, "the count is 0, or more than the destination holds");
  std::memcpy(side(to, kind != device_to_host), side(from, kind != host_to_device), bytes);
}

/// What each slot of an argument block holds, as a line of the report.
std::string describe_launch(uint32_t blocks, const std::vector<void*>& arguments) {
  std::string line = "launch in " + std::to_string(blocks) + " blocks:";
  for (const void* argument : arguments) {
    const auto slot = reinterpret_cast<uintptr_t>(argument);
    if (slot >= device_base) state.resolve(argument, 0);
    line += slot >= device_base    ? " memory"
            : slot == sync_address ? " sync"
            : slot == overflow_address
                ? " overflow"
                : ' ' + std::to_string(slot & UINT32_MAX) + ',' + std::to_string(slot >> 32);
  }
  return line + '\n';
}

/// The stand-in for hivmc ends a binary with the path of a library for this machine. Its `twin`
/// runs one block, and gives 0 if the arguments are not those that the kernel's IR declares.
bool run_library(const std::string& binary, uint32_t blocks, std::vector<void*> arguments) {
  constexpr std::string_view mark = "twin library: ";
  const size_t at = binary.rfind(mark);
  if (at == std::string::npos) return false;
  void* library = dlopen(binary.substr(at + mark.size()).c_str(), RTLD_NOW);
  require(library != nullptr, "the twin's library does not load");
  const auto twin =
      reinterpret_cast<int (*)(void**, size_t, uint32_t, uint32_t)>(dlsym(library, "twin"));
  for (void*& argument : arguments) {
    if (reinterpret_cast<uintptr_t>(argument) >= device_base) argument = state.resolve(argument, 0);
  }
  for (uint32_t block = blocks; block-- > 0;)
    require(twin(arguments.data(), arguments.size(), block, blocks) != 0, "an argument is wrong");
  return true;
}

/// Names are `KIND_COUNT_...`, on COUNT float32 values. A kernel of any other kind does nothing.
///   add:        (x, y, z)                           z = x + y
///   accumulate: (x, z, workspace)                   z += x + workspace
///   tiled:      (sync, x, z, workspace, tiling)     z = x * tiling + workspace + key + blocks
void run_twin(const std::string& name, uint32_t blocks, const std::vector<void*>& arguments) {
  const std::string kind = name.substr(0, name.find('_'));
  if (kind != "add" && kind != "accumulate" && kind != "tiled") return;
  const size_t count = std::stoul(name.substr(kind.size() + 1));
  require(arguments.size() == (kind == "tiled" ? 5 : 3), "the argument block has the wrong size");
  const auto floats = [&](size_t i, size_t n) {
    return reinterpret_cast<float*>(state.resolve(arguments[i], n * sizeof(float)));
  };
  for (size_t i = 0; i < count; ++i) {
    if (kind == "add") floats(2, count)[i] = floats(0, count)[i] + floats(1, count)[i];
    if (kind == "accumulate") floats(1, count)[i] += floats(0, count)[i] + floats(2, count)[i];
    if (kind != "tiled") continue;
    require(reinterpret_cast<uintptr_t>(arguments[0]) == sync_address,
            "the synchronisation slot is wrong");
    floats(2, count)[i] = floats(1, count)[i] * *floats(4, 1) + floats(3, count)[i] +
                          std::stof(name.substr(name.rfind('_') + 1)) + static_cast<float>(blocks);
  }
}

}  // namespace

extern "C" {

int aclInit(const char*) {
  const bool is_repeated = state.initialised > 0;
  const int status = call("aclInit", Needs::nothing, [] { ++state.initialised; });
  return status == ok && is_repeated ? initialised_twice : status;
}

int aclFinalize() { return finalise("aclFinalize", 0); }

#ifndef ACL_DOUBLE_OLD
int aclFinalizeReference(uint64_t* left) {
  *left = state.initialised - 1;
  return finalise("aclFinalizeReference", state.initialised - 1);
}
#endif

const char* aclGetRecentErrMsg() { return "reported by the test double"; }

const char* aclrtGetSocName() {
  static const std::string name = soc_name();
  return call("aclrtGetSocName", Needs::context, [] {}) == ok ? name.c_str() : nullptr;
}

int aclrtSetDevice(int32_t device) {
  constexpr int bad_device = 107001;
  return device != 0 ? bad_device : call("aclrtSetDevice", Needs::initialisation, [] {
    // Made after any static that loading the library made, so this runs before their destructors.
    static const int watching = std::atexit([] { state.is_exiting = true; });
    require(watching == 0, "the double cannot watch for the exit");
    ++state.device_users;
    current_context = &state;
  });
}

int aclrtResetDevice(int32_t) {
  return call(
      "aclrtResetDevice", Needs::initialisation,
      [] {
        require(--state.device_users >= 0, "the device is not in use");
        require(state.device_users > 0 || (state.memory.empty() && state.streams.live.empty()),
                "the device still has memory or streams");
      },
      true);
}

int aclrtGetCurrentContext(void** context) {
  return call("aclrtGetCurrentContext", Needs::context, [&] { *context = &state; });
}

int aclrtSetCurrentContext(void* context) {
  return call(
      "aclrtSetCurrentContext", Needs::initialisation,
      [&] {
        require(context == &state, "not a context");
        current_context = context;
      },
      true);
}

int aclrtGetHardwareSyncAddr(void** address) {
  return call("aclrtGetHardwareSyncAddr", Needs::context, [&] {
    require(!soc_name().starts_with("Ascend950"), "this chip has no such address");
    *address = reinterpret_cast<void*>(sync_address);
  });
}

int aclrtCtxGetFloatOverflowAddr(void** address) {
  return call("aclrtCtxGetFloatOverflowAddr", Needs::context,
              [&] { *address = reinterpret_cast<void*>(overflow_address); });
}

int aclrtMalloc(void** pointer, size_t bytes, int) {
  return call("aclrtMalloc", Needs::context, [&] {
    require(bytes > 0, "the size is 0");
    state.memory[state.next_address] = std::vector<char>((bytes + 31) / 32 * 32, 0x7f);
    *pointer = reinterpret_cast<void*>(state.next_address);
    state.next_address += (bytes / 4096 + 2) * 4096;
  });
}

int aclrtFree(void* pointer) {
  return ending("aclrtFree", [&] {
    require(state.memory.erase(reinterpret_cast<uintptr_t>(pointer)) == 1, "not a live allocation");
  });
}

int aclrtMemcpy(void* to, size_t room, const void* from, size_t bytes, int kind) {
  return call("aclrtMemcpy", Needs::context, [&] { copy(to, room, from, bytes, kind); });
}

int aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t bytes, int kind,
                     void* stream) {
  return call("aclrtMemcpyAsync", Needs::context, [&] {
    require(kind == device_to_device, "an asynchronous copy takes no pageable host memory");
    state.streams[stream]->work.emplace_back([=] { copy(to, room, from, bytes, kind); });
  });
}

int aclrtMemsetAsync(void* to, size_t room, int32_t value, size_t bytes, void* stream) {
  return call("aclrtMemsetAsync", Needs::context, [&] {
    require(bytes <= room, "the count is more than the destination holds");
    state.streams[stream]->work.emplace_back(
        [=] { std::memset(state.resolve(to, bytes), value, bytes); });
  });
}

int aclrtCreateStream(void** stream) {
  return call("aclrtCreateStream", Needs::context, [&] { *stream = state.streams.add({}); });
}

int aclrtSynchronizeStream(void* stream) {
  return ending("aclrtSynchronizeStream", [&] { state.streams[stream]->run_until(UINT64_MAX); });
}

int aclrtDestroyStream(void* stream) {
  return ending("aclrtDestroyStream", [&] {
    require(state.streams[stream]->work.empty(), "the stream still has work");
    state.streams.end(stream);
  });
}

int aclrtCreateEvent(void** event) {
  return call("aclrtCreateEvent", Needs::context, [&] { *event = state.events.add({}); });
}

int aclrtDestroyEvent(void* event) {
  return ending("aclrtDestroyEvent", [&] { state.events.end(event); });
}

int aclrtRecordEvent(void* event, void* stream) {
  return call("aclrtRecordEvent", Needs::context, [&] {
    const std::shared_ptr<Stream>& queue = state.streams[stream];
    queue->work.emplace_back([=] { state.events[event]; });
    *state.events[event] = {queue, queue->done + queue->work.size()};
  });
}

int aclrtStreamWaitEvent(void* stream, void* event) {
  return call("aclrtStreamWaitEvent", Needs::context, [&] {
    require(state.events[event]->stream != nullptr, "the event has not been recorded");
    state.streams[stream]->work.emplace_back([event, latest = *state.events[event]] {
      state.events[event];
      latest.stream->run_until(latest.position);
    });
  });
}

int aclrtBinaryLoadFromData(const void* bytes, size_t size, const void*, void** binary) {
  return call("aclrtBinaryLoadFromData", Needs::context, [&] {
    const std::string image(static_cast<const char*>(bytes), size);
    require(image.starts_with("\177ELF") && image.substr(18, 2) == "\x29\x10",
            "not an Ascend ELF file");
    *binary = state.binaries.add({image, bytes});
  });
}

int aclrtBinaryUnLoad(void* binary) {
  return ending("aclrtBinaryUnLoad", [&] { state.binaries.end(binary); });
}

int aclrtBinaryGetFunction(void* binary, const char* name, void** function) {
  return call("aclrtBinaryGetFunction", Needs::context, [&] {
    require(state.binaries[binary]->bytes.find(name) != std::string::npos,
            "the binary has no such function");
    *function = reinterpret_cast<void*>(state.functions.size() + 1);
    state.functions[*function] = {binary, name};
  });
}

int aclrtLaunchKernel(void* function, uint32_t blocks, const void* block, size_t bytes,
                      void* stream) {
  return call("aclrtLaunchKernel", Needs::context, [&] {
    require(state.functions.contains(function) && blocks > 0 && bytes % 8 == 0,
            "a parameter is invalid");
    state.resolve(block, bytes);
    state.streams[stream]->work.emplace_back([=] {
      const auto& [handle, name] = state.functions[function];
      const Binary& binary = *state.binaries[handle];
      require(std::memcmp(binary.original, binary.bytes.data(), binary.bytes.size()) == 0,
              "the binary's bytes were not kept");
      std::vector<void*> arguments(bytes / 8);
      std::memcpy(static_cast<void*>(arguments.data()), state.resolve(block, bytes), bytes);
      state.log += describe_launch(blocks, arguments);
      if (!run_library(binary.bytes, blocks, arguments)) run_twin(name, blocks, arguments);
    });
  });
}

}  // extern "C"
