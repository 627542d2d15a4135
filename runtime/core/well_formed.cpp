// Proves once that the index is safe to read, by walking it beside a table of the schema's types.
#include "index.h"

namespace kpack::core {
namespace {

enum Form : uint8_t { end, value, vector, string, table, strings, tables };

struct Type {
  Form form : 4;
  uint8_t alignment : 4;
  uint8_t detail;  ///< The size of a value or a vector's item, or where in `Schema` a table is.
};

/// The types of each table's fields, in order. The spare one is an `end`.
struct Schema {
  Type index[IndexField::entries + 2];
  Type entry[EntryField::metadata + 2];
  Type property[PropertyField::value + 2];
  Type variant[VariantField::regions + 2];
  Type region[RegionField::bytes + 2];
  Type state_part[StatePartField::is_length + 2];
  Type quantization[QuantizationField::axis + 2];
  Type symbol[SymbolField::high + 2];
  Type guard[GuardField::second + 2];
  Type kernel[KernelField::tbe + 2];
  Type tbe[TbeField::scalars + 2];
  Type op[OpField::attributes + 2];
  Type description[DescriptionField::value + 2];
  Type attribute[AttributeField::strings + 2];
};

template <typename T>
constexpr Type one = {value, alignof(T), sizeof(T)};
template <typename T>
constexpr Type many = {vector, alignof(T), sizeof(T)};
constexpr Type text = {string, 1, 1};
constexpr Type texts = {strings, 4, 1};
constexpr Type record(uint8_t fields) { return {table, 4, fields}; }
constexpr Type records(uint8_t fields) { return {tables, 4, fields}; }

// clang-format off
constexpr Schema types = {
  /* index */ {many<Segment>, records(offsetof(Schema, entry))},
  /* entry */ {
    text, records(offsetof(Schema, variant)), record(offsetof(Schema, op)),
    records(offsetof(Schema, property))},
  /* property */ {text, text},
  /* variant */ {
    text, one<uint32_t>, one<uint64_t>, one<uint32_t>, one<uint32_t>, texts, texts, many<Tensor>,
    many<Size>, records(offsetof(Schema, symbol)), one<uint32_t>, many<Instruction>, one<uint32_t>,
    records(offsetof(Schema, guard)), records(offsetof(Schema, kernel)), many<Step>, many<Phase>,
    one<uint32_t>, one<uint32_t>, one<Size>, one<uint32_t>, one<uint32_t>, text, one<Size>,
    one<uint32_t>, records(offsetof(Schema, quantization)), many<uint32_t>, one<Size>,
    records(offsetof(Schema, state_part)), records(offsetof(Schema, region))},
  /* region */ {text, one<uint64_t>, one<uint64_t>},
  /* state_part */ {text, one<uint64_t>, one<uint64_t>, many<uint8_t>, one<uint8_t>},
  /* quantization */ {many<float>, many<int32_t>, one<uint32_t>},
  /* symbol */ {text, one<int64_t>, one<int64_t>},
  /* guard */ {text, one<uint32_t>, one<uint32_t>},
  /* kernel */ {
    text, one<uint32_t>, one<Size>, many<uint32_t>, one<uint32_t>, one<uint32_t>, many<uint64_t>,
    texts, one<Size>, one<uint8_t>, many<Clean>, record(offsetof(Schema, op)),
    record(offsetof(Schema, tbe))},
  /* tbe */ {
    one<uint32_t>, text, one<uint32_t>, text, many<uint64_t>, texts, one<uint8_t>, many<uint32_t>,
    one<uint32_t>, many<uint8_t>, one<uint8_t>, many<uint8_t>, text, text, one<uint8_t>,
    many<uint32_t>},
  /* op */ {
    text, records(offsetof(Schema, description)), records(offsetof(Schema, description)),
    records(offsetof(Schema, attribute))},
  /* description */ {one<uint8_t>, text, many<int64_t>, many<int64_t>, one<uint8_t>, many<uint8_t>},
  /* attribute */ {text, many<int64_t>, many<double>, texts},
};
// clang-format on

/// Positions count from the start of the index. The walk keeps its own stack, since recursion would
/// take several times as much of the firmware's.
class Walk {
 public:
  Walk(const uint8_t* index, uint32_t size) : index_(index), size_(size), budget_(size) {}

  bool passes() {
    if (!check(0, record(offsetof(Schema, index)))) return false;
    while (depth_ > 0) {
      Level& level = levels_[depth_ - 1];
      const bool is_table = level.table != 0;
      const Type type = is_table ? field_type(level.type.detail) : level.type;
      uint32_t at = level.next;
      if (at == level.end || type.form == end) {
        --depth_;
        continue;
      }
      level.next += is_table ? 2 : 4;
      if (is_table) {
        level.type.detail += sizeof(Type);
        const uint32_t offset = read<uint16_t>(index_ + at);
        if (offset == 0) continue;
        at = level.table + offset;
      }
      if (!check(at, type)) return false;
    }
    return true;
  }

 private:
  /// A table whose vtable is being read, or a vector of offsets.
  struct Level {
    uint32_t table;  ///< 0 for a vector.
    uint32_t next;
    uint32_t end;
    Type type;  ///< Of a vector's items. For a table, `detail` is where the next field's type is.
  };

  /// The schema's deepest path: the index, a vector and a table for each of an entry, a variant and
  /// a kernel, then its op, and the vector, the table and the strings of an attribute.
  static constexpr uint32_t max_depth = 11;

  static Type field_type(uint8_t at) {
    return read<Type>(reinterpret_cast<const uint8_t*>(&types) + at);
  }

  /// Checks a field, or an item of a vector of offsets. What that holds is left as a new level.
  bool check(uint32_t at, Type type) {
    if (type.form == value) return fits(at, type.detail, type.alignment);
    if (!fits(at, 4, 4) || word(at) == 0 || word(at) > size_ - at) return false;
    at += word(at);
    if (!fits(at, 4, 4) || !spend(1)) return false;
    return type.form == table ? check_table(at, type) : check_vector(at, type);
  }

  // These two are smaller inline, which a build for size does not see.
  [[gnu::always_inline]] bool check_table(uint32_t at, Type type) {
    const uint32_t vtable = at - word(at);
    if (!fits(vtable, 4, 2)) return false;
    const uint32_t vtable_size = read<uint16_t>(index_ + vtable);
    return vtable_size >= 4 && vtable_size % 2 == 0 && fits(vtable, vtable_size, 2) &&
           descend(at, vtable + 4, vtable + vtable_size, type);
  }

  [[gnu::always_inline]] bool check_vector(uint32_t at, Type type) {
    const uint32_t count = word(at);
    const uint32_t first = at + 4;
    const uint32_t room = size_ - first;
    if (type.form == string) return count < room && index_[first + count] == 0;
    const uint32_t item_size = type.form == vector ? type.detail : 4;
    if (uint64_t{count} * item_size > room || !spend(count)) return false;
    if (type.form == vector) return count == 0 || fits(first, 0, type.alignment);
    type.form = type.form == strings ? string : table;
    return descend(0, first, first + 4 * count, type);
  }

  bool descend(uint32_t table_at, uint32_t first, uint32_t last, Type type) {
    if (depth_ == max_depth) return false;
    levels_[depth_++] = {table_at, first, last, type};
    return true;
  }

  uint32_t word(uint32_t at) const { return read<uint32_t>(index_ + at); }

  KPACK_ONE_COPY bool fits(uint32_t at, uint32_t bytes, uint32_t alignment) const {
    return (at & (alignment - 1)) == 0 && at <= size_ && bytes <= size_ - at;
  }

  /// A tree has fewer items than bytes. One that shares its branches could take for ever to walk.
  bool spend(uint32_t items) { return !__builtin_sub_overflow(budget_, items, &budget_); }

  const uint8_t* index_;
  uint32_t size_;
  uint32_t budget_;
  uint32_t depth_ = 0;
  Level levels_[max_depth];
};

}  // namespace

bool is_well_formed(const uint8_t* index, uint32_t size) {
  return size <= INT32_MAX && Walk(index, size).passes();
}

}  // namespace kpack::core
