#include <functional>

#include "runtime/cpp/from_core.h"

namespace kpack::runtime {

Pack::Pack(const std::string& path, const kpack_hooks& hooks) {
  kpack_module* opened = nullptr;
  call(kpack_module_open_with_hooks, path.c_str(), &hooks, &opened);
  module_ = {opened, kpack_module_close};
}

Pack::Pack(const void* bytes, size_t size, const kpack_hooks& hooks) {
  kpack_module* opened = nullptr;
  call(kpack_module_wrap_with_hooks, bytes, size, &hooks, &opened);
  module_ = {opened, kpack_module_close};
}

void Pack::verify() const { call(kpack_verify, kpack_module_pack(module())); }

std::vector<std::string> Pack::entries() const {
  std::vector<std::string> names;
  for (uint32_t i = 0; const char* name = kpack_entry_name(kpack_module_pack(module()), i); ++i)
    names.emplace_back(name);
  return names;
}

std::map<std::string, std::string> Pack::metadata(const std::string& entry) const {
  const kpack_pack* pack = kpack_module_pack(module());
  const char* name = entry.empty() ? nullptr : entry.c_str();
  core::Table found;
  call(core::find_entry, core::index_of(pack->bytes), name, std::ref(found));
  std::map<std::string, std::string> items;
  for (uint32_t i = 0; i < found.count(core::EntryField::metadata); ++i) {
    kpack_property item = {};
    call(kpack_entry_metadata, pack, name, i, &item);
    items.emplace(std::string(item.key, item.key_size), std::string(item.value, item.value_size));
  }
  return items;
}

}  // namespace kpack::runtime
