#pragma once

#include <flatbuffers/flatbuffers.h>

#include <algorithm>

#include "packer/support/error.h"
#include "packer/support/files.h"

namespace kpack::tflite {

/// A table of a TFLite file. Fields are read by their numbers in TFLite's schema, and each is
/// verified as it is reached. An absent table has the default in every field.
class Table {
 public:
  Table() = default;
  Table(const uint8_t* start, flatbuffers::Verifier& verifier)
      : table_(reinterpret_cast<const flatbuffers::Table*>(start)), verifier_(&verifier) {
    expect(start == nullptr || (table_->VerifyTableStart(verifier) && verifier.EndTable()));
  }

  static void expect(bool is_sound) {
    if (!is_sound) throw Error("not a TFLite model: it is malformed or truncated");
  }

  explicit operator bool() const { return table_ != nullptr; }

  /// One past the last field that the table may have.
  int field_count() const {
    if (table_ == nullptr) return 0;
    return (flatbuffers::ReadScalar<flatbuffers::voffset_t>(table_->GetVTable()) - slot(0)) / 2;
  }
  bool has(int field) const { return table_ != nullptr && table_->CheckField(slot(field)); }

  template <typename T>
  T get(int field, T fallback = 0) const {
    if (table_ == nullptr) return fallback;
    expect(table_->VerifyField<T>(*verifier_, slot(field), sizeof(T)));
    return table_->GetField<T>(slot(field), fallback);
  }

  template <typename T>
  Bytes bytes(int field) const {
    const auto* vector = reinterpret_cast<const flatbuffers::Vector<T>*>(follow(field));
    expect(vector == nullptr || verifier_->VerifyVector(vector));
    return vector != nullptr ? Bytes(reinterpret_cast<const std::byte*>(vector->Data()),
                                     vector->size() * sizeof(T))
                             : Bytes();
  }

  /// Converters do not align every vector to its elements.
  template <typename T, typename As = int64_t>
  std::vector<As> list(int field) const {
    const Bytes source = bytes<T>(field);
    std::vector<T> items(source.size() / sizeof(T));
    std::ranges::copy(source, reinterpret_cast<std::byte*>(items.data()));
    return {items.begin(), items.end()};
  }

  std::string text(int field) const {
    const std::vector<char> letters = list<char, char>(field);
    return {letters.begin(), letters.end()};
  }

  Table table(int field) const { return has(field) ? Table(follow(field), *verifier_) : Table(); }

  std::vector<Table> tables(int field) const {
    std::vector<Table> items;
    const auto* slot = reinterpret_cast<const uint8_t*>(bytes<uint32_t>(field).data());
    for (const int64_t offset : list<uint32_t>(field)) {
      items.emplace_back(slot + offset, *verifier_);
      slot += sizeof(uint32_t);
    }
    return items;
  }

 private:
  static flatbuffers::voffset_t slot(int field) {
    return flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(field));
  }

  const uint8_t* follow(int field) const {
    if (table_ == nullptr) return nullptr;
    expect(table_->VerifyOffset(*verifier_, slot(field)));
    return table_->GetPointer<const uint8_t*>(slot(field));
  }

  const flatbuffers::Table* table_ = nullptr;
  flatbuffers::Verifier* verifier_ = nullptr;
};

}  // namespace kpack::tflite
