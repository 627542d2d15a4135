#include "runtime/ascend/acl.h"

#include <dlfcn.h>

#include <mutex>

namespace kpack::runtime {
namespace {

constexpr int already_initialised = 100002;

void* open_library(const std::string& path) {
  std::string problems;
  for (const std::string& name : path.empty()
                                     ? std::vector<std::string>{"libacl_rt.so", "libascendcl.so"}
                                     : std::vector{path}) {
    if (void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
    problems += std::string("\n  ") + dlerror();
  }
  throw Error(
      KPACK_DEVICE_ERROR,
      "cannot load the ACL library; install the CANN runtime and put it on LD_LIBRARY_PATH" +
          problems);
}

}  // namespace

std::shared_ptr<const Acl> Acl::load(const std::string& path) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  void* library = open_library(path);
  // Made after the library's own statics, so that it is destroyed before them.
  static std::map<void*, std::shared_ptr<const Acl>> loaded;
  if (loaded.contains(library)) return loaded[library];
  const auto acl = std::make_shared<Acl>(library);
  const int status = Function<const char*>(*acl, "aclInit").unchecked(nullptr);
  if (status != already_initialised) acl->check("aclInit", status);
  acl->finalises_ = status == 0;
  return loaded[library] = acl;
}

Acl::~Acl() {
  void* finalise = dlsym(library_, "aclFinalize");
  if (finalises_ && finalise != nullptr) reinterpret_cast<int (*)()>(finalise)();
}

void* Acl::find(const char* name) const {
  void* function = dlsym(library_, name);
  if (function == nullptr)
    throw Error(KPACK_DEVICE_ERROR,
                std::string("the ACL library has no ") + name + "; it is too old");
  return function;
}

void Acl::check(const char* name, int status) const {
  if (status == 0) return;
  const char* detail = reinterpret_cast<const char* (*)()>(find("aclGetRecentErrMsg"))();
  throw Error(KPACK_DEVICE_ERROR, name + (" failed with " + std::to_string(status)) +
                                      (detail != nullptr ? std::string(": ") + detail : ""));
}

std::string Acl::soc_name() const {
  const char* name = reinterpret_cast<const char* (*)()>(find("aclrtGetSocName"))();
  if (name == nullptr || *name == 0) throw Error(KPACK_DEVICE_ERROR, "aclrtGetSocName failed");
  return name;
}

Acl::Handle Acl::load_binary(const void* bytes, size_t size, uint32_t magic) const {
  struct Option {
    int type;
    uint32_t value[4];
  };
  struct Options {
    Option* items;
    size_t count;
  };
  constexpr int magic_option = 2;
  Option option = {magic_option, {magic}};
  const Options options = {&option, 1};
  Handle binary = nullptr;
  Function<const void*, size_t, const Options*, Handle*>(*this, "aclrtBinaryLoadFromData")(
      bytes, size, &options, &binary);
  return binary;
}

void* Acl::synchronisation_address() const {
  void* address = nullptr;
  Function<void**>(*this, "aclrtGetHardwareSyncAddr")(&address);
  return address;
}

}  // namespace kpack::runtime
