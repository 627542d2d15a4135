// system.h on Windows 8 or later, and the way into a kernel there.
#define WIN32_LEAN_AND_MEAN
#include <malloc.h>
#include <process.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <windows.h>

#include "runtime/core/context.h"
#include "runtime/host/system.h"

namespace kpack::system {

struct Thread {
  void (*work)(void*);
  void* argument;
  HANDLE handle;
};

struct Signal {
  SRWLOCK lock;
  CONDITION_VARIABLE changed;
};

namespace {

constexpr size_t page_size = 4096;

/// A `Failure` is never freed, so each one's text is made once and kept.
Failure text_of(DWORD code) {
  struct Message {
    DWORD code;
    Message* next;
    char text[256];
  };
  static Atomic<Message*> known;
  for (const Message* message = known.load(); message != nullptr; message = message->next) {
    if (message->code == code) return message->text;
  }
  wchar_t wide[sizeof Message::text];
  DWORD length = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, nullptr,
                                code, 0, wide, ARRAYSIZE(wide), nullptr);
  while (length > 0 && wcschr(L".\r\n", wide[length - 1]) != nullptr) --length;
  auto* message = static_cast<Message*>(calloc(1, sizeof(Message)));
  if (message == nullptr) return "out of memory";
  message->code = code;
  if (WideCharToMultiByte(CP_UTF8, 0, wide, static_cast<int>(length), message->text,
                          sizeof message->text - 1, nullptr, nullptr) == 0)
    _ultoa(code, message->text, 10);
  while (!known.compare_exchange(message->next, message)) {
  }
  return message->text;
}

Failure last_failure() { return text_of(GetLastError()); }

/// Gives up the pages, and the cause of the call that has just failed.
Failure abandon(Pages& pages) {
  const Failure cause = last_failure();
  unmap(pages);
  pages = {};
  return cause;
}

Failure map_blank(size_t size, Pages& pages) {
  pages = {VirtualAlloc(nullptr, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE), size, false};
  return pages.bytes != nullptr ? nullptr : abandon(pages);
}

bool protect(const Pages& pages, DWORD protection) {
  DWORD before = 0;
  return VirtualProtect(pages.bytes, pages.size, protection, &before) != 0;
}

/// A path may be longer than MAX_PATH only if it is absolute and has one of these prefixes.
struct WidePath {
  static constexpr DWORD longest = 32767;
  static constexpr wchar_t disk_prefix[] = LR"(\\?\)";
  static constexpr wchar_t share_prefix[] = LR"(\\?\UNC)";
  static constexpr size_t prefix_room = ARRAYSIZE(share_prefix);

  wchar_t given[longest];
  wchar_t whole[prefix_room + longest];

  /// Null on failure.
  const wchar_t* from(const char* path) {
    if (MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, given, longest) == 0)
      return nullptr;
    wchar_t* absolute = whole + prefix_room;
    const DWORD length = GetFullPathNameW(given, longest, absolute, nullptr);
    if (length < MAX_PATH || length >= longest) return given;
    const bool is_share = absolute[0] == L'\\';
    if (is_share && (absolute[2] == L'?' || absolute[2] == L'.')) return absolute;
    const wchar_t* prefix = is_share ? share_prefix : disk_prefix;
    // A share's prefix takes the place of its first backslash.
    const size_t added = wcslen(prefix);
    wchar_t* start = absolute + (is_share ? 1 : 0) - added;
    for (size_t i = 0; i < added; ++i) start[i] = prefix[i];
    return start;
  }
};

Failure open_file(const char* path, HANDLE& file) {
  auto* room = static_cast<WidePath*>(malloc(sizeof(WidePath)));
  if (room == nullptr) return text_of(ERROR_NOT_ENOUGH_MEMORY);
  // Others may rename the file while it is mapped. The last flag lets a folder open, as on Linux.
  const wchar_t* wide = room->from(path);
  file = wide == nullptr ? INVALID_HANDLE_VALUE
                         : CreateFileW(wide, GENERIC_READ,
                                       FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                                       nullptr, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  const Failure cause = file == INVALID_HANDLE_VALUE ? last_failure() : nullptr;
  free(room);
  return cause;
}

/// If the file has shrunk, the rest stays zero, which opening the pack then finds.
bool read_whole(HANDLE file, char* bytes, size_t size) {
  constexpr size_t most_at_once = 1 << 30;
  DWORD count = 1;
  for (size_t done = 0; done < size && count > 0; done += count) {
    const size_t wanted = size - done < most_at_once ? size - done : most_at_once;
    if (ReadFile(file, bytes + done, static_cast<DWORD>(wanted), &count, nullptr) == 0)
      return false;
  }
  return true;
}

Failure map_open_file(HANDLE file, bool copies, Pages& pages) {
  if (GetFileType(file) != FILE_TYPE_DISK) return nullptr;
  FILE_STANDARD_INFO status = {};
  if (GetFileInformationByHandleEx(file, FileStandardInfo, &status, sizeof status) == 0)
    return last_failure();
  const auto size = static_cast<size_t>(status.EndOfFile.QuadPart);
  if (status.Directory != 0 || size == 0) return nullptr;
  if (copies) {
    if (const Failure cause = map_blank(size, pages)) return cause;
    const bool is_read =
        read_whole(file, static_cast<char*>(pages.bytes), size) && protect(pages, PAGE_READONLY);
    return is_read ? nullptr : abandon(pages);
  }
  HANDLE mapping = CreateFileMappingW(file, nullptr, PAGE_READONLY, 0, 0, nullptr);
  if (mapping == nullptr) return last_failure();
  pages = {MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, size), size, true};
  const Failure cause = pages.bytes != nullptr ? nullptr : abandon(pages);
  CloseHandle(mapping);
  return cause;
}

unsigned run_thread(void* self) {
  const Thread& thread = *static_cast<Thread*>(self);
  thread.work(thread.argument);
  return 0;
}

/// What the program was linked to give each thread.
size_t usual_stack_bytes() {
  const auto* program = reinterpret_cast<const char*>(GetModuleHandleW(nullptr));
  const LONG headers = reinterpret_cast<const IMAGE_DOS_HEADER*>(program)->e_lfanew;
  return reinterpret_cast<const IMAGE_NT_HEADERS*>(program + headers)
      ->OptionalHeader.SizeOfStackReserve;
}

/// Windows commits a stack a page at a time, as each next page is touched, and a jump past that one
/// is a fault. Its compilers therefore touch each page of a large frame. Kernels do not.
void commit_stack(size_t bytes) {
  const auto here = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  // The lowest committed address. It follows the probes, so a thread pays for them once.
  uintptr_t limit = 0;
  __asm__ volatile("mov %%gs:%c1, %0" : "=r"(limit) : "i"(offsetof(NT_TIB, StackLimit)));
  while (here - limit < bytes + page_size) {
    limit -= page_size;
    *reinterpret_cast<volatile char*>(limit) = 0;
  }
}

}  // namespace

void* allocate(size_t bytes) { return _aligned_malloc(bytes, cache_line); }

void deallocate(void* memory) { _aligned_free(memory); }

Failure map_file(const char* path, bool copies, Pages& pages) {
  HANDLE file = nullptr;
  if (const Failure cause = open_file(path, file)) return cause;
  const Failure cause = map_open_file(file, copies, pages);
  CloseHandle(file);
  return cause;
}

// A view can be executable only if its file was opened to be executed.
bool execute_in_place(const void*, size_t) { return false; }

Failure copy_as_code(const void* code, size_t size, Pages& pages) {
  if (const Failure cause = map_blank(size, pages)) return cause;
  memcpy(pages.bytes, code, size);
  if (!protect(pages, PAGE_EXECUTE_READ)) return abandon(pages);
  FlushInstructionCache(GetCurrentProcess(), pages.bytes, size);
  return nullptr;
}

void unmap(const Pages& pages) {
  if (pages.bytes == nullptr) return;
  if (pages.shows_file) {
    UnmapViewOfFile(pages.bytes);
  } else {
    VirtualFree(pages.bytes, 0, MEM_RELEASE);
  }
}

Failure start_thread(void (*work)(void*), void* argument, size_t stack_bytes, Thread*& thread) {
  auto* made = stack_bytes <= UINT32_MAX ? static_cast<Thread*>(malloc(sizeof(Thread))) : nullptr;
  if (made == nullptr) return text_of(ERROR_NOT_ENOUGH_MEMORY);
  *made = {work, argument, nullptr};
  const auto reserved = static_cast<unsigned>(usual_stack_bytes() < stack_bytes ? stack_bytes : 0);
  made->handle = reinterpret_cast<HANDLE>(_beginthreadex(
      nullptr, reserved, run_thread, made, STACK_SIZE_PARAM_IS_A_RESERVATION, nullptr));
  if (made->handle == nullptr) {
    const Failure cause = last_failure();
    free(made);
    return cause;
  }
  thread = made;
  return nullptr;
}

void join(Thread* thread) {
  WaitForSingleObject(thread->handle, INFINITE);
  CloseHandle(thread->handle);
  free(thread);
}

size_t stack_room() {
  // The system keeps the last pages, to report an overflow from.
  constexpr size_t kept = 4 * page_size;
  ULONG_PTR bottom = 0;
  ULONG_PTR top = 0;
  GetCurrentThreadStackLimits(&bottom, &top);
  const size_t room = reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - bottom;
  if (room > top - bottom) return SIZE_MAX;
  return room > kept ? room - kept : 0;
}

Signal* make_signal() {
  auto* signal = static_cast<Signal*>(malloc(sizeof(Signal)));
  if (signal != nullptr) *signal = {SRWLOCK_INIT, CONDITION_VARIABLE_INIT};
  return signal;
}

void destroy(Signal* signal) { free(signal); }

void sleep_while(Signal& signal, const Atomic<uint32_t>& word, uint32_t value) {
  AcquireSRWLockExclusive(&signal.lock);
  while (word.load() == value)
    SleepConditionVariableSRW(&signal.changed, &signal.lock, INFINITE, 0);
  ReleaseSRWLockExclusive(&signal.lock);
}

void wake_all(Signal& signal) {
  AcquireSRWLockExclusive(&signal.lock);
  WakeAllConditionVariable(&signal.changed);
  ReleaseSRWLockExclusive(&signal.lock);
}

void yield() { SwitchToThread(); }

int64_t now_ns() {
  constexpr int64_t ns_per_second = 1'000'000'000;
  LARGE_INTEGER ticks;
  LARGE_INTEGER rate;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&rate);
  return ticks.QuadPart / rate.QuadPart * ns_per_second +
         ticks.QuadPart % rate.QuadPart * ns_per_second / rate.QuadPart;
}

uint64_t hardware_capabilities() { return 0; }
uint64_t more_hardware_capabilities() { return 0; }

}  // namespace kpack::system

int32_t kpack::core::enter_kernel(const kpack_kernel_args* args) {
  using SystemVKernel = int32_t __attribute__((sysv_abi)) (const kpack_kernel_args*);
  const kpack_launch_task& launch = launch_of(*args);
  system::commit_stack(launch.context->variant.get<uint32_t>(VariantField::stack_bytes));
  return reinterpret_cast<SystemVKernel*>(reinterpret_cast<uintptr_t>(launch.function))(args);
}
