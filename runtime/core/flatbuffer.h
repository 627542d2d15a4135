// A bounds-checked flatbuffer reader that needs no C++ library. Whatever lies outside the buffer,
// or is misaligned, reads as absent.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace kpack::core {

template <typename T>
struct Span {
  const T* data = nullptr;
  uint32_t size = 0;

  const T* begin() const { return data; }
  const T* end() const { return data + size; }
  const T& operator[](uint32_t i) const { return data[i]; }
  bool holds(uint32_t first, uint32_t count) const {
    return count <= size && first <= size - count;
  }
};

class Table {
 public:
  Table() = default;

  /// `buffer` must be aligned to 8.
  Table(const uint8_t* buffer, uint32_t size, uint32_t position);
  static Table root(const uint8_t* buffer, uint32_t size);

  uint32_t position() const { return position_; }

  /// A scalar or a struct; all zeros if absent.
  template <typename T>
  T get(int field) const {
    const uint32_t at = locate(field, sizeof(T), alignof(T));
    return at != 0 ? read<T>(at) : T{};
  }

  template <typename T>
  Span<T> vector(int field) const {
    const uint32_t at = elements(follow(locate(field, 4, 4)), sizeof(T), alignof(T));
    if (at == 0) return {};
    return {reinterpret_cast<const T*>(buffer_ + at), read<uint32_t>(at - 4)};
  }

  /// Never null.
  const char* string(int field) const { return string_at(follow(locate(field, 4, 4))); }

  Table table(int field) const { return {buffer_, size_, follow(locate(field, 4, 4))}; }

  /// For vectors of tables or strings.
  uint32_t count(int field) const { return vector<uint32_t>(field).size; }
  Table table(int field, uint32_t i) const { return {buffer_, size_, element(field, i)}; }
  const char* string(int field, uint32_t i) const { return string_at(element(field, i)); }

 private:
  template <typename T>
  T read(uint32_t at) const {
    return *reinterpret_cast<const T*>(buffer_ + at);
  }
  bool fits(uint32_t at, uint32_t bytes, uint32_t alignment) const {
    return at != 0 && (at & (alignment - 1)) == 0 && at <= size_ && bytes <= size_ - at;
  }

  // Each of these gives a position in the buffer, or 0.
  uint32_t locate(int field, uint32_t bytes, uint32_t alignment) const {
    const uint32_t entry = 4 + 2 * static_cast<uint32_t>(field);
    if (entry + 2 > vtable_size_) return 0;
    const uint32_t offset = read<uint16_t>(vtable_ + entry);
    return offset != 0 && fits(position_ + offset, bytes, alignment) ? position_ + offset : 0;
  }
  uint32_t follow(uint32_t at) const { return at != 0 ? at + read<uint32_t>(at) : 0; }
  uint32_t elements(uint32_t vector, uint32_t element_size, uint32_t alignment) const {
    if (!fits(vector, 4, 4) || !fits(vector + 4, 0, alignment)) return 0;
    return uint64_t{read<uint32_t>(vector)} * element_size <= size_ - vector - 4 ? vector + 4 : 0;
  }
  uint32_t element(int field, uint32_t i) const;

  const char* string_at(uint32_t at) const;

  const uint8_t* buffer_ = nullptr;
  uint32_t size_ = 0;
  uint32_t position_ = 0;
  uint32_t vtable_ = 0;
  uint32_t vtable_size_ = 0;
};

}  // namespace kpack::core
