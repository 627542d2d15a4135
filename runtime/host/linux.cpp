// system.h on Linux, with glibc or musl.
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "runtime/host/system.h"

namespace kpack::system {

struct Thread {
  void (*work)(void*);
  void* argument;
  pthread_t handle;
};

struct Signal {
  pthread_mutex_t mutex;
  pthread_cond_t changed;
};

namespace {

size_t page_size() { return static_cast<size_t>(getpagesize()); }

Failure map(size_t size, int protection, int flags, int file, Pages& pages) {
  void* bytes = mmap(nullptr, size, protection, MAP_PRIVATE | flags, file, 0);
  if (bytes == MAP_FAILED) return strerror(errno);
  pages = {bytes, size, file >= 0};
  return nullptr;
}

/// Gives up the pages, and the cause of the call that has just failed.
Failure abandon(Pages& pages) {
  const Failure cause = strerror(errno);
  unmap(pages);
  pages = {};
  return cause;
}

/// If the file has shrunk, the rest stays zero, which opening the pack then finds.
bool read_whole(int file, char* bytes, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t count = read(file, bytes + done, size - done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) done += static_cast<size_t>(count);
  }
  return true;
}

Failure map_open_file(int file, bool copies, Pages& pages) {
  struct stat status = {};
  if (fstat(file, &status) != 0) return strerror(errno);
  if (!S_ISREG(status.st_mode) || status.st_size == 0) return nullptr;
  const auto size = static_cast<size_t>(status.st_size);
  if (!copies) return map(size, PROT_READ, 0, file, pages);
  if (const Failure cause = map(size, PROT_READ | PROT_WRITE, MAP_ANONYMOUS, -1, pages))
    return cause;
  const bool is_read = read_whole(file, static_cast<char*>(pages.bytes), size) &&
                       mprotect(pages.bytes, size, PROT_READ) == 0;
  return is_read ? nullptr : abandon(pages);
}

void* run_thread(void* self) {
  const Thread& thread = *static_cast<Thread*>(self);
  thread.work(thread.argument);
  return nullptr;
}

struct Stack {
  uintptr_t top = 0;
  size_t size = 0;
};

/// The first thread's stack grows on demand, up to a limit. For that one, musl's
/// pthread_getattr_np tells only how far it has grown, and glibc's needs /proc.
Stack first_stack() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_STACK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return {};
  // The program's path is the first thing that the kernel puts there.
  return {(getauxval(AT_EXECFN) | (page_size() - 1)) + 1, static_cast<size_t>(limit.rlim_cur)};
}

Stack own_stack() {
  if (syscall(SYS_gettid) == getpid()) return first_stack();
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  void* bottom = nullptr;
  size_t size = 0;
  pthread_attr_getstack(&attributes, &bottom, &size);
  pthread_attr_destroy(&attributes);
  return {reinterpret_cast<uintptr_t>(bottom) + size, size};
}

}  // namespace

void* allocate(size_t bytes) {
  void* memory = nullptr;
  return posix_memalign(&memory, cache_line, bytes) == 0 ? memory : nullptr;
}

void deallocate(void* memory) { free(memory); }

Failure map_file(const char* path, bool copies, Pages& pages) {
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return strerror(errno);
  const Failure cause = map_open_file(file, copies, pages);
  close(file);
  return cause;
}

bool execute_in_place(const void* code, size_t size) {
  char* start = static_cast<char*>(const_cast<void*>(code));
  const size_t lead = reinterpret_cast<uintptr_t>(start) % page_size();
  if (mprotect(start - lead, lead + size, PROT_READ | PROT_EXEC) != 0) return false;
  __builtin___clear_cache(start, start + size);
  return true;
}

Failure copy_as_code(const void* code, size_t size, Pages& pages) {
  if (const Failure cause =
          map(size, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | MAP_POPULATE, -1, pages))
    return cause;
  memcpy(pages.bytes, code, size);
  return execute_in_place(pages.bytes, size) ? nullptr : abandon(pages);
}

void unmap(const Pages& pages) {
  if (pages.bytes != nullptr) munmap(pages.bytes, pages.size);
}

Failure start_thread(void (*work)(void*), void* argument, size_t stack_bytes, Thread*& thread) {
  auto* made = static_cast<Thread*>(malloc(sizeof(Thread)));
  if (made == nullptr) return strerror(ENOMEM);
  *made = {work, argument, {}};
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  size_t usual = 0;
  pthread_attr_getstacksize(&attributes, &usual);
  int cause = usual < stack_bytes ? pthread_attr_setstacksize(&attributes, stack_bytes) : 0;
  if (cause == 0) cause = pthread_create(&made->handle, &attributes, run_thread, made);
  pthread_attr_destroy(&attributes);
  if (cause != 0) {
    free(made);
    return strerror(cause);
  }
  thread = made;
  return nullptr;
}

void join(Thread* thread) {
  pthread_join(thread->handle, nullptr);
  free(thread);
}

size_t stack_room() {
  static thread_local Stack stack;
  static thread_local bool is_known = false;
  if (!is_known) stack = own_stack();
  is_known = true;
  const size_t used = stack.top - reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  return used < stack.size ? stack.size - used : SIZE_MAX;
}

Signal* make_signal() {
  auto* signal = static_cast<Signal*>(malloc(sizeof(Signal)));
  if (signal != nullptr) *signal = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
  return signal;
}

void destroy(Signal* signal) { free(signal); }

void sleep_while(Signal& signal, const Atomic<uint32_t>& word, uint32_t value) {
  pthread_mutex_lock(&signal.mutex);
  while (word.load() == value) pthread_cond_wait(&signal.changed, &signal.mutex);
  pthread_mutex_unlock(&signal.mutex);
}

void wake_all(Signal& signal) {
  pthread_mutex_lock(&signal.mutex);
  pthread_cond_broadcast(&signal.changed);
  pthread_mutex_unlock(&signal.mutex);
}

void yield() { sched_yield(); }

int64_t now_ns() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return int64_t{now.tv_sec} * 1'000'000'000 + now.tv_nsec;
}

uint64_t hardware_capabilities() { return getauxval(AT_HWCAP); }
uint64_t more_hardware_capabilities() { return getauxval(AT_HWCAP2); }

}  // namespace kpack::system
