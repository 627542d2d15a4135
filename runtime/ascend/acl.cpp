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

/// The open devices of a library that cannot count them itself.
struct Users {
  int count = 0;
  bool initialised_it = false;  ///< Otherwise the application did, and will finalise it.
};

/// Never destroyed, since a device may outlive any static.
struct Registry {
  std::mutex mutex;
  std::map<void*, Users> users;
};

Registry& registry() {
  static auto* const only = new Registry;
  return *only;
}

}  // namespace

Acl::Acl(const std::string& path) : library_(open_library(path)) {
  const std::scoped_lock lock(registry().mutex);
  const int status = Function<const char*>(*this, "aclInit").unchecked(nullptr);
  if (status != already_initialised) check("aclInit", status);
  Users& users = registry().users[library_];
  if (users.count++ == 0) users.initialised_it = status == 0;
}

// A current release counts every aclInit, the application's too, even one that it calls repeated.
Acl::~Acl() {
  const std::scoped_lock lock(registry().mutex);
  Users& users = registry().users[library_];
  const bool is_last = --users.count == 0;
  if (void* release_one = dlsym(library_, "aclFinalizeReference")) {
    uint64_t left = 0;
    reinterpret_cast<int (*)(uint64_t*)>(release_one)(&left);
  } else if (void* finalise = dlsym(library_, "aclFinalize")) {
    if (is_last && users.initialised_it) reinterpret_cast<int (*)()>(finalise)();
  }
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

void* Acl::address_from(const char* function) const {
  void* address = nullptr;
  Function<void**>(*this, function)(&address);
  return address;
}

}  // namespace kpack::runtime
