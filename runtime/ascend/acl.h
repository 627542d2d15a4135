#pragma once

#include "kpack/types.hpp"

namespace kpack::runtime {

/// The part of the vendor's ACL library that kpack uses, loaded at run time.
class Acl {
 public:
  /// Initialises the library. The last of these to end finalises it, so that nothing is left for
  /// the process's exit, where the vendor's own statics may be gone. It is never unloaded.
  explicit Acl(const std::string& path);
  ~Acl();
  Acl(const Acl&) = delete;
  Acl& operator=(const Acl&) = delete;

  /// One of its functions that return a status. Calling it throws an Error if that is not 0.
  template <typename... Arguments>
  class Function {
   public:
    Function(const Acl& acl, const char* name)
        : acl_(acl),
          name_(name),
          pointer_(reinterpret_cast<int (*)(Arguments...)>(acl.find(name))) {}
    int unchecked(Arguments... arguments) const { return pointer_(arguments...); }
    void operator()(Arguments... arguments) const { acl_.check(name_, unchecked(arguments...)); }

   private:
    const Acl& acl_;
    const char* name_;
    int (*pointer_)(Arguments...);
  };

  using Handle = void*;
  enum CopyKind : int { host_to_host, host_to_device, device_to_host, device_to_device };
  static constexpr int huge_pages_first = 0;

  std::string soc_name() const;
  /// `bytes` must outlive the handle.
  Handle load_binary(const void* bytes, size_t size, uint32_t magic) const;
  // Only newer releases have these two, and only some kernels need them.
  void* synchronisation_address() const { return address_from("aclrtGetHardwareSyncAddr"); }
  void* overflow_status() const { return address_from("aclrtCtxGetFloatOverflowAddr"); }

 private:
  void* find(const char* name) const;
  void* address_from(const char* function) const;
  void check(const char* name, int status) const;

  void* library_;

 public:
  Function<int32_t> set_device{*this, "aclrtSetDevice"};
  Function<int32_t> reset_device{*this, "aclrtResetDevice"};
  Function<Handle*> get_context{*this, "aclrtGetCurrentContext"};
  Function<Handle> set_context{*this, "aclrtSetCurrentContext"};
  Function<Handle> unload_binary{*this, "aclrtBinaryUnLoad"};
  Function<Handle, const char*, Handle*> get_function{*this, "aclrtBinaryGetFunction"};
  Function<Handle, uint32_t, const void*, size_t, Handle> launch{*this, "aclrtLaunchKernel"};
  Function<Handle*> create_stream{*this, "aclrtCreateStream"};
  Function<Handle> synchronize_stream{*this, "aclrtSynchronizeStream"};
  Function<Handle> destroy_stream{*this, "aclrtDestroyStream"};
  Function<Handle*> create_event{*this, "aclrtCreateEvent"};
  Function<Handle> destroy_event{*this, "aclrtDestroyEvent"};
  Function<Handle, Handle> record_event{*this, "aclrtRecordEvent"};
  Function<Handle, Handle> wait_event{*this, "aclrtStreamWaitEvent"};
  Function<void**, size_t, int> allocate{*this, "aclrtMalloc"};
  Function<void*> release{*this, "aclrtFree"};
  Function<void*, size_t, const void*, size_t, CopyKind> copy{*this, "aclrtMemcpy"};
  Function<void*, size_t, const void*, size_t, CopyKind, Handle> copy_async{*this,
                                                                            "aclrtMemcpyAsync"};
  Function<void*, size_t, int32_t, size_t, Handle> fill_async{*this, "aclrtMemsetAsync"};
};

}  // namespace kpack::runtime
