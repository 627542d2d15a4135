// Opening and verifying a pack, and choosing a variant from it.
#include "runtime/core/context.h"
#include "runtime/core/error.h"

namespace kpack::core {
namespace {

using schema::checksum;
using schema::FileHeader;

kpack_status check_header(const uint8_t* bytes, size_t size, kpack_error* error) {
  if (size < sizeof schema::file_magic ||
      __builtin_memcmp(bytes, schema::file_magic, sizeof schema::file_magic) != 0) {
    return fail(error, KPACK_NOT_A_PACK, "not a kernel pack: the magic number is missing");
  }
  if (size < sizeof(FileHeader)) {
    return fail(error, KPACK_DAMAGED, "the pack is truncated inside its %s", "header");
  }
  FileHeader header;  // A copy, since the address has not been checked yet.
  __builtin_memcpy(&header, bytes, sizeof header);
  if (header.format != schema::format_version) {
    return fail(error, KPACK_UNSUPPORTED_VERSION,
                "the pack has %s version %0; this runtime reads %1", "format", header.format,
                schema::format_version);
  }
  if (header.abi != KPACK_ABI_VERSION) {
    return fail(error, KPACK_UNSUPPORTED_VERSION,
                "the pack has %s version %0; this runtime reads %1", "ABI", header.abi,
                KPACK_ABI_VERSION);
  }
  if (header.header_checksum != checksum(bytes, offsetof(FileHeader, header_checksum)) ||
      header.file_size < uint64_t{header.index_size} + sizeof header) {
    return fail(error, KPACK_DAMAGED, "the pack is damaged: bad checksum in its %s", "header");
  }
  if (header.file_size > size) {
    return fail(error, KPACK_DAMAGED, "the pack is truncated: it has %0 of %1 bytes", "",
                static_cast<int64_t>(size), static_cast<int64_t>(header.file_size));
  }
  return check_alignment(bytes, header.alignment < 8 ? 8 : header.alignment, "the pack", error);
}

kpack_status check_sum(const uint8_t* bytes, uint64_t size, uint32_t expected, const char* part,
                       kpack_error* error) {
  if (checksum(bytes, static_cast<size_t>(size)) == expected) return KPACK_OK;
  return fail(error, KPACK_DAMAGED, "the pack is damaged: bad checksum in its %s", part);
}

kpack_status malformed(kpack_error* error) {
  return fail(error, KPACK_DAMAGED, "the pack is damaged: its index is malformed");
}

kpack_status find_entry(const kpack_pack* pack, const char* name, Table& entry,
                        kpack_error* error) {
  const uint32_t count = kpack_entry_count(pack);
  if (name == nullptr && count != 1) {
    return fail(error, KPACK_NOT_FOUND, "the pack has %0 entries: name one", "", count);
  }
  for (uint32_t i = 0; i < count; ++i) {
    entry = index_of(pack->bytes).table(IndexField::entries, i);
    if (name == nullptr || __builtin_strcmp(name, entry.string(EntryField::name)) == 0)
      return KPACK_OK;
  }
  return fail(error, KPACK_NOT_FOUND, "the pack has no entry \"%s\"", name);
}

/// Feature bits rise with what they add, so the largest mask that fits is the best.
kpack_status find_variant(const Table& entry, const char* soc, kpack_cpu cpu, Table& best,
                          kpack_error* error) {
  for (uint32_t i = 0; i < entry.count(EntryField::variants); ++i) {
    const Table variant = entry.table(EntryField::variants, i);
    const auto features = variant.get<uint64_t>(VariantField::features);
    const auto architecture = variant.get<uint32_t>(VariantField::architecture);
    if (__builtin_strcmp(variant.string(VariantField::soc), soc) == 0 &&
        (architecture == cpu.architecture || (architecture == 0 && *soc != 0)) &&
        (features & ~cpu.features) == 0 && features >= best.get<uint64_t>(VariantField::features)) {
      best = variant;
    }
  }
  if (best.position() != 0) return KPACK_OK;
  return fail(error, KPACK_UNSUPPORTED_TARGET,
              *soc == 0 ? "the pack is built for %s, which this CPU cannot run"
                        : "the pack is built for %s, which this device cannot run",
              entry.table(EntryField::variants, 0).string(VariantField::target));
}

}  // namespace
}  // namespace kpack::core

using namespace kpack::core;

kpack_status kpack_open(kpack_pack* pack, const void* bytes, size_t size, kpack_error* error) {
  const auto* file = static_cast<const uint8_t*>(bytes);
  KPACK_TRY(check_header(file, size, error));
  const FileHeader& header = header_of(file);
  KPACK_TRY(
      check_sum(file + sizeof header, header.index_size, header.index_checksum, "index", error));

  uint64_t end = uint64_t{header.index_size} + sizeof header;
  for (const Segment& segment : segments_of(file)) {
    if (segment.offset < end || segment.offset > header.file_size ||
        segment.size > header.file_size - segment.offset) {
      return malformed(error);
    }
    end = segment.offset + segment.size;
    if (segment.kind == Segment::constants) continue;
    KPACK_TRY(check_sum(file + segment.offset, segment.size, segment.checksum, "code", error));
  }
  if (end != header.file_size) return malformed(error);
  *pack = {file, {}};
  return KPACK_OK;
}

kpack_status kpack_verify(const kpack_pack* pack, kpack_error* error) {
  const uint8_t* file = pack->bytes;
  const uint8_t* next = file + sizeof(FileHeader) + header_of(file).index_size;
  for (const Segment& segment : segments_of(file)) {
    for (; next < file + segment.offset; ++next) {
      if (*next != 0)
        return fail(error, KPACK_DAMAGED, "the pack is damaged: its padding is not zero");
    }
    if (segment.kind == Segment::constants) {
      KPACK_TRY(check_sum(next, segment.size, segment.checksum, "weights", error));
    }
    next += segment.size;
  }
  return KPACK_OK;
}

size_t kpack_pack_size(const kpack_pack* pack) {
  return static_cast<size_t>(header_of(pack->bytes).file_size);
}

uint32_t kpack_entry_count(const kpack_pack* pack) {
  return index_of(pack->bytes).count(IndexField::entries);
}

const char* kpack_entry_name(const kpack_pack* pack, uint32_t entry) {
  if (entry >= kpack_entry_count(pack)) return nullptr;
  return index_of(pack->bytes).table(IndexField::entries, entry).string(EntryField::name);
}

kpack_status kpack_select(const kpack_pack* pack, const char* entry, kpack_cpu cpu,
                          kpack_variant* variant, kpack_error* error) {
  return kpack_select_ascend(pack, entry, "", cpu, variant, error);
}

kpack_status kpack_select_ascend(const kpack_pack* pack, const char* entry, const char* soc,
                                 kpack_cpu cpu, kpack_variant* variant, kpack_error* error) {
  Table found;
  Table table;
  KPACK_TRY(find_entry(pack, entry, found, error));
  KPACK_TRY(find_variant(found, soc, cpu, table, error));
  const Span<Segment> segments = segments_of(pack->bytes);
  if (!is_consistent(table, segments)) return malformed(error);

  const Segment& code = segments[table.get<uint32_t>(VariantField::code_segment)];
  *variant = {
      .code = pack->bytes + code.offset,
      .code_size = static_cast<size_t>(code.size),
      .target = table.string(VariantField::target),
      .input_count = table.count(VariantField::input_names),
      .output_count = table.count(VariantField::output_names),
      .kernel_count = table.count(VariantField::kernels),
      .stream_count = table.get<uint32_t>(VariantField::stream_count),
      .event_count = table.get<uint32_t>(VariantField::event_count),
      .arena_alignment = table.get<uint32_t>(VariantField::arena_alignment),
      .stack_bytes = table.get<uint32_t>(VariantField::stack_bytes),
      .context_size = context_size(table),
      .bytes = pack->bytes,
      .position = table.position(),
      .reserved = {},
  };
  return KPACK_OK;
}
