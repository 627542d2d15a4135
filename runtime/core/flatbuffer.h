// A flatbuffer reader that needs no C++ library. It checks nothing: `is_well_formed` has.
//
// An absent field reads from a block of zeros. Those are a zero number, but also an offset to
// themselves, an empty vector, an empty string and a table with no fields, so no caller branches.
#pragma once

#include <stddef.h>
#include <stdint.h>

/// Keeps one copy of a small function in a build for size.
#ifdef __OPTIMIZE_SIZE__
#define KPACK_ONE_COPY [[gnu::noinline]]
#else
#define KPACK_ONE_COPY
#endif

namespace kpack::core {

template <typename T>
struct Span {
  const T* data = nullptr;
  uint32_t size = 0;

  const T* begin() const { return data; }
  const T* end() const { return data + size; }
  const T& operator[](uint32_t i) const { return data[i]; }
};

template <typename T>
const T& read(const uint8_t* at) {
  return *reinterpret_cast<const T*>(at);
}

alignas(8) inline constexpr uint8_t zeros[16] = {};

class Table {
 public:
  Table() = default;
  explicit Table(const uint8_t* start) : start_(start) {}
  /// The table that a buffer's first word, or an item of a vector, points to.
  static Table at(const void* offset) { return Table(follow(static_cast<const uint8_t*>(offset))); }

  const uint8_t* start() const { return start_; }
  bool exists() const { return read<int32_t>(start_) != 0; }

  /// A scalar or a struct.
  template <typename T>
  const T& get(int field) const {
    static_assert(sizeof(T) <= sizeof zeros);
    return read<T>(find(start_, entry_of(field)));
  }

  template <typename T>
  [[gnu::always_inline]] Span<T> vector(int field) const {
    const uint8_t* length = target(start_, entry_of(field));
    return {reinterpret_cast<const T*>(length + 4), read<uint32_t>(length)};
  }

  const char* string(int field) const { return vector<char>(field).data; }
  Table table(int field) const { return Table(target(start_, entry_of(field))); }

  /// For vectors of tables or strings. An item past the last is absent.
  uint32_t count(int field) const { return vector<uint32_t>(field).size; }
  Table table(int field, uint32_t i) const { return Table(item(start_, entry_of(field), i)); }
  const char* string(int field, uint32_t i) const {
    return reinterpret_cast<const char*>(item(start_, entry_of(field), i) + 4);
  }

 private:
  /// Where a vtable has the field's offset.
  static constexpr uint32_t entry_of(int field) { return 4 + 2 * static_cast<uint32_t>(field); }
  static const uint8_t* follow(const uint8_t* offset) { return offset + read<uint32_t>(offset); }

  [[gnu::always_inline]] static const uint8_t* look_up(const uint8_t* table, uint32_t entry) {
    const uint8_t* vtable = table - read<int32_t>(table);
    if (entry >= read<uint16_t>(vtable)) return zeros;
    const uint16_t offset = read<uint16_t>(vtable + entry);
    return offset != 0 ? table + offset : zeros;
  }
  KPACK_ONE_COPY static const uint8_t* find(const uint8_t* table, uint32_t entry) {
    return look_up(table, entry);
  }
  KPACK_ONE_COPY static const uint8_t* target(const uint8_t* table, uint32_t entry) {
    return follow(look_up(table, entry));
  }
  KPACK_ONE_COPY static const uint8_t* item(const uint8_t* table, uint32_t entry, uint32_t i) {
    const uint8_t* length = target(table, entry);
    return i < read<uint32_t>(length) ? follow(length + 4 + size_t{4} * i) : zeros;
  }

  const uint8_t* start_ = zeros;
};

}  // namespace kpack::core
