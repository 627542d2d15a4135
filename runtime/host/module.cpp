// Mapping packs and their code.
#include "kpack/host.h"
#include "runtime/core/failure.h"
#include "runtime/host/system.h"
#include "schema/lfs_pointer.h"

using kpack::core::fail;
namespace os = kpack::system;

namespace {

/// An executable copy of one code segment, for a pack whose code cannot run where it lies.
struct Image {
  const void* source;
  os::Pages code;
  Image* next;
};

}  // namespace

struct kpack_module {
  kpack_pack pack;
  os::Pages file;  ///< Empty if the bytes are the caller's.
  kpack::Atomic<Image*> images;
};

namespace {

template <typename T>
T* allocate() {
  return static_cast<T*>(os::allocate(sizeof(T)));
}

kpack_status out_of_memory(kpack_error* error) {
  return fail(error, KPACK_SYSTEM_ERROR, "out of memory");
}

/// Names the files that are most often taken for a pack.
kpack_status check_kind(const os::Pages& file, kpack_error* error) {
  if (file.size == 0)
    return fail(error, KPACK_NOT_A_PACK, "not a kernel pack: it is empty or not a regular file");
  if (!kpack::is_lfs_pointer(file.bytes, file.size)) return KPACK_OK;
  return fail(error, KPACK_NOT_A_PACK,
              "not a kernel pack, but a Git LFS pointer to one; fetch it with `git lfs pull`");
}

/// Two threads may each copy the same code. That wastes a little, and needs no lock.
kpack_status find_image(kpack_module& module, const kpack_variant& variant, Image*& image,
                        kpack_error* error) {
  for (image = module.images.load(); image != nullptr; image = image->next) {
    if (image->source == variant.code) return KPACK_OK;
  }
  image = allocate<Image>();
  if (image == nullptr) return out_of_memory(error);
  *image = {variant.code, {}, nullptr};
  if (const os::Failure cause = os::copy_as_code(variant.code, variant.code_size, image->code)) {
    os::deallocate(image);
    return fail(error, KPACK_SYSTEM_ERROR, "cannot map the pack's code: %s", cause);
  }
  while (!module.images.compare_exchange(image->next, image)) {
  }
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
  *module = allocate<kpack_module>();
  if (*module == nullptr) return out_of_memory(error);
  **module = {pack, {}, {}};
  return KPACK_OK;
}

kpack_status kpack_module_open_with_hooks(const char* path, const kpack_hooks* hooks,
                                          kpack_module** module, kpack_error* error) {
  os::Pages file;
  const bool is_checked = hooks != nullptr && hooks->check_signature != nullptr;
  if (const os::Failure cause = os::map_file(path, is_checked, file))
    return fail(error, KPACK_SYSTEM_ERROR, "cannot open the pack: %s", cause);

  kpack_module* opened = nullptr;
  kpack_status status = check_kind(file, error);
  if (status == KPACK_OK)
    status = kpack_module_wrap_with_hooks(file.bytes, file.size, hooks, &opened, error);
  if (opened == nullptr) {
    os::unmap(file);
    return status;
  }
  opened->file = file;
  if (const size_t extra = file.size - kpack_pack_size(&opened->pack); extra > 0) {
    kpack_module_close(opened);
    return fail(error, KPACK_DAMAGED, "the pack is damaged: %0 stray bytes follow it", nullptr,
                extra);
  }
  *module = opened;
  return KPACK_OK;
}

void kpack_module_close(kpack_module* module) {
  if (module == nullptr) return;
  for (Image* next = module->images.load(); Image* image = next;) {
    next = image->next;
    os::unmap(image->code);
    os::deallocate(image);
  }
  os::unmap(module->file);
  os::deallocate(module);
}

const kpack_pack* kpack_module_pack(const kpack_module* module) { return &module->pack; }

kpack_status kpack_module_select(kpack_module* module, const char* entry, kpack_variant* variant,
                                 kpack_error* error) {
  KPACK_TRY(kpack_select(&module->pack, entry, kpack_host_cpu(), variant, error));
  return kpack_module_map(module, variant, error);
}

kpack_status kpack_module_map(kpack_module* module, kpack_variant* variant, kpack_error* error) {
  if (variant->code_size == 0) return KPACK_OK;
  // The module's own mapping is read-only, so its code may run where it lies.
  if (module->file.size > 0 && os::execute_in_place(variant->code, variant->code_size))
    return KPACK_OK;
  Image* image = nullptr;
  KPACK_TRY(find_image(*module, *variant, image, error));
  variant->code = image->code.bytes;
  return KPACK_OK;
}
