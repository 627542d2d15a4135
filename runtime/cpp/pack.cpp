#include "runtime/cpp/from_core.h"

namespace kpack::runtime {

Pack::Pack(const std::string& path) {
  kpack_module* opened = nullptr;
  call(kpack_module_open, path.c_str(), &opened);
  module_ = {opened, kpack_module_close};
}

Pack::Pack(const void* bytes, size_t size) {
  kpack_module* opened = nullptr;
  call(kpack_module_wrap, bytes, size, &opened);
  module_ = {opened, kpack_module_close};
}

void Pack::verify() const { call(kpack_verify, kpack_module_pack(module())); }

std::vector<std::string> Pack::entries() const {
  std::vector<std::string> names;
  for (uint32_t i = 0; const char* name = kpack_entry_name(kpack_module_pack(module()), i); ++i)
    names.emplace_back(name);
  return names;
}

}  // namespace kpack::runtime
