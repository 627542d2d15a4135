// All that the host layer asks of an operating system. Each platform defines it in one file.
//
// Nothing under host/ includes the C++ library, so a toolchain that has only a C library, such as
// Debian's musl-gcc, builds the whole C API.
#pragma once

#include "kpack/kpack.h"
#include "runtime/host/atomic.h"

namespace kpack::system {

/// Null for success, or else the cause as text that lives as long as the program.
using Failure = const char*;

// ---- Memory ----

inline constexpr size_t cache_line = 64;

/// Aligned to a cache line; null if there is no memory.
void* allocate(size_t bytes);
void deallocate(void* memory);

struct Pages {
  void* bytes = nullptr;
  size_t size = 0;
  bool shows_file = false;
};

/// Gives a file's bytes, read-only, or none if it is empty or not a regular file. Unless `copies`,
/// they change if the file does. The path is UTF-8 where paths are not plain bytes.
Failure map_file(const char* path, bool copies, Pages& pages);

/// Lets part of what `map_file` gave be executed. False if the system will not.
bool execute_in_place(const void* code, size_t size);

/// The copy is never writable and executable at the same time.
Failure copy_as_code(const void* code, size_t size, Pages& pages);

void unmap(const Pages& pages);

// ---- Threads ----

struct Thread;

/// The thread's stack has at least `stack_bytes`, and no less than the system would give it.
Failure start_thread(void (*work)(void*), void* argument, size_t stack_bytes, Thread*& thread);
/// Waits for the thread to end, and frees it.
void join(Thread* thread);

/// How far the caller's stack may still grow. SIZE_MAX if that cannot be told, as in a coroutine.
size_t stack_room();

/// Where threads sleep until a word changes.
struct Signal;

/// Null if there is no memory.
Signal* make_signal();
/// Accepts null.
void destroy(Signal* signal);
void sleep_while(Signal& signal, const Atomic<uint32_t>& word, uint32_t value);
/// Call it after changing the word.
void wake_all(Signal& signal);

void yield();
/// From a clock that never goes back.
int64_t now_ns();

// ---- The processor ----

/// ELF's AT_HWCAP, for architectures on which a program cannot ask the processor itself.
uint64_t hardware_capabilities();
/// AT_HWCAP2, which goes on where that ends.
uint64_t more_hardware_capabilities();

}  // namespace kpack::system
