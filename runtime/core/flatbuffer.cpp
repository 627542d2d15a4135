#include "runtime/core/flatbuffer.h"

namespace kpack::core {

Table::Table(const uint8_t* buffer, uint32_t size, uint32_t position)
    : buffer_(buffer), size_(size), position_(position) {
  if (!fits(position, 4, 4)) return;
  const uint32_t vtable = position - read<uint32_t>(position);
  if (!fits(vtable, 4, 2) || !fits(vtable, read<uint16_t>(vtable), 2)) return;
  vtable_ = vtable;
  vtable_size_ = read<uint16_t>(vtable);
}

Table Table::root(const uint8_t* buffer, uint32_t size) {
  return {buffer, size, size >= 4 ? *reinterpret_cast<const uint32_t*>(buffer) : 0};
}

uint32_t Table::element(int field, uint32_t i) const {
  const uint32_t first = elements(follow(locate(field, 4, 4)), 4, 4);
  return first != 0 && i < read<uint32_t>(first - 4) ? follow(first + 4 * i) : 0;
}

const char* Table::string_at(uint32_t at) const {
  const uint32_t first = elements(at, 1, 1);
  if (first == 0) return "";
  const uint32_t end = first + read<uint32_t>(at);
  return end < size_ && buffer_[end] == 0 ? reinterpret_cast<const char*>(buffer_ + first) : "";
}

}  // namespace kpack::core
