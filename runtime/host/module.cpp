// Mapping packs and their code. Like the rest of the C API it uses libc alone, so a C program
// links it without a C++ library.
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "kpack/host.h"
#include "runtime/core/failure.h"

using kpack::core::fail;

namespace {

/// An executable copy of one code segment, for a pack in the caller's memory or on a noexec mount.
struct Image {
  const void* source;
  void* code;
  size_t size;
  Image* next;
};

kpack_status system_error(kpack_error* error, const char* pattern) {
  return fail(error, KPACK_SYSTEM_ERROR, pattern, std::strerror(errno));
}

}  // namespace

struct kpack_module {
  kpack_pack pack;
  size_t mapped_size;  ///< 0 if the bytes are the caller's.
  pthread_mutex_t mutex;
  Image* images;
};

namespace {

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

/// Even a private mapping shows later writes to its file; a copy does not.
kpack_status map_file(int file, void*& bytes, size_t& size, bool copies, kpack_error* error) {
  struct stat status = {};
  if (fstat(file, &status) != 0) return system_error(error, "cannot read the pack: %s");
  if (!S_ISREG(status.st_mode) || status.st_size == 0) {
    return fail(error, KPACK_NOT_A_PACK, "not a kernel pack: it is empty or not a regular file");
  }
  size = static_cast<size_t>(status.st_size);
  bytes = copies ? mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                 : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  if (bytes == MAP_FAILED) return system_error(error, "cannot map the pack: %s");
  if (!copies ||
      (read_whole(file, static_cast<char*>(bytes), size) && mprotect(bytes, size, PROT_READ) == 0))
    return KPACK_OK;
  const kpack_status failure = system_error(error, "cannot read the pack: %s");
  munmap(bytes, size);
  return failure;
}

/// The module's own mapping is read-only, so its code may run where it lies.
bool execute_in_place(const kpack_module& module, const kpack_variant& variant) {
  if (module.mapped_size == 0) return false;
  char* code = static_cast<char*>(const_cast<void*>(variant.code));
  const size_t lead = reinterpret_cast<uintptr_t>(code) % static_cast<size_t>(getpagesize());
  if (mprotect(code - lead, lead + variant.code_size, PROT_READ | PROT_EXEC) != 0) return false;
  __builtin___clear_cache(code, code + variant.code_size);
  return true;
}

/// The copy is never writable and executable at the same time.
kpack_status make_executable(kpack_module& module, kpack_variant& variant, kpack_error* error) {
  for (const Image* image = module.images; image != nullptr; image = image->next) {
    if (image->source != variant.code) continue;
    variant.code = image->code;
    return KPACK_OK;
  }
  const size_t size = variant.code_size;
  void* code = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (code == MAP_FAILED) return system_error(error, "cannot map the pack's code: %s");
  std::memcpy(code, variant.code, size);
  __builtin___clear_cache(static_cast<char*>(code), static_cast<char*>(code) + size);
  auto* image = static_cast<Image*>(std::malloc(sizeof(Image)));
  if (image == nullptr || mprotect(code, size, PROT_READ | PROT_EXEC) != 0) {
    const kpack_status status = system_error(error, "cannot map the pack's code: %s");
    munmap(code, size);
    std::free(image);
    return status;
  }
  *image = {variant.code, code, size, module.images};
  module.images = image;
  variant.code = code;
  return KPACK_OK;
}

}  // namespace

kpack_status kpack_module_open(const char* path, kpack_module** module, kpack_error* error) {
  return kpack_module_open_with_hooks(path, nullptr, module, error);
}

kpack_status kpack_module_wrap(const void* bytes, size_t size, kpack_module** module,
                               kpack_error* error) {
  return kpack_module_wrap_with_hooks(bytes, size, nullptr, module, error);
}

kpack_status kpack_module_wrap_with_hooks(const void* bytes, size_t size, const kpack_hooks* hooks,
                                          kpack_module** module, kpack_error* error) {
  kpack_pack pack;
  KPACK_TRY(kpack_open_with_hooks(&pack, bytes, size, hooks, error));
  *module = static_cast<kpack_module*>(std::malloc(sizeof(kpack_module)));
  if (*module == nullptr) return system_error(error, "cannot open the pack: %s");
  **module = {pack, 0, PTHREAD_MUTEX_INITIALIZER, nullptr};
  return KPACK_OK;
}

kpack_status kpack_module_open_with_hooks(const char* path, const kpack_hooks* hooks,
                                          kpack_module** module, kpack_error* error) {
  const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return system_error(error, "cannot open the pack: %s");
  void* bytes = nullptr;
  size_t size = 0;
  const bool is_checked = hooks != nullptr && hooks->check_signature != nullptr;
  kpack_status status = map_file(file, bytes, size, is_checked, error);
  close(file);
  if (status != KPACK_OK) return status;

  kpack_module* opened = nullptr;
  status = kpack_module_wrap_with_hooks(bytes, size, hooks, &opened, error);
  if (status != KPACK_OK || opened == nullptr) {
    munmap(bytes, size);
    return status;
  }
  opened->mapped_size = size;
  if (const size_t extra = size - kpack_pack_size(&opened->pack); extra > 0) {
    kpack_module_close(opened);
    return fail(error, KPACK_DAMAGED, "the pack is damaged: %0 stray bytes follow it", nullptr,
                extra);
  }
  *module = opened;
  return KPACK_OK;
}

void kpack_module_close(kpack_module* module) {
  if (module == nullptr) return;
  while (Image* image = module->images) {
    module->images = image->next;
    munmap(image->code, image->size);
    std::free(image);
  }
  if (module->mapped_size > 0)
    munmap(const_cast<uint8_t*>(module->pack.bytes), module->mapped_size);
  std::free(module);
}

const kpack_pack* kpack_module_pack(const kpack_module* module) { return &module->pack; }

kpack_status kpack_module_select(kpack_module* module, const char* entry, kpack_variant* variant,
                                 kpack_error* error) {
  KPACK_TRY(kpack_select(&module->pack, entry, kpack_host_cpu(), variant, error));
  return kpack_module_map(module, variant, error);
}

kpack_status kpack_module_map(kpack_module* module, kpack_variant* variant, kpack_error* error) {
  if (variant->code_size == 0 || execute_in_place(*module, *variant)) return KPACK_OK;
  pthread_mutex_lock(&module->mutex);
  const kpack_status status = make_executable(*module, *variant, error);
  pthread_mutex_unlock(&module->mutex);
  return status;
}
