// Opening and verifying a pack, and choosing a variant from it.
#include "context.h"
#include "failure.h"

namespace kpack::core {
namespace {

using schema::FileHeader;

KPACK_ONE_COPY_IF_FULL inline kpack_status damaged(kpack_error* error, const char* part) {
  return fail(error, KPACK_DAMAGED, "the pack is damaged: bad checksum in its %s", part);
}

KPACK_ONE_COPY kpack_status malformed(kpack_error* error) {
  return fail(error, KPACK_DAMAGED, "the pack's index is malformed or needs a newer runtime");
}

KPACK_ONE_COPY_IF_FULL inline kpack_status check_version(kpack_error* error, const char* what,
                                                         uint16_t found, uint16_t known) {
  if (found == known) return KPACK_OK;
  return fail(error, KPACK_UNSUPPORTED_VERSION, "the pack has %s version %0; this runtime reads %1",
              what, found, known);
}

kpack_status check_header(const uint8_t* bytes, size_t size, kpack_error* error) {
  if (size < sizeof schema::file_magic ||
      __builtin_memcmp(bytes, schema::file_magic, sizeof schema::file_magic) != 0) {
    return fail(error, KPACK_NOT_A_PACK, "not a kernel pack");
  }
  FileHeader header;  // A copy, since the address has not been checked yet.
  header.file_size = sizeof header;
  if (size >= sizeof header) {
    __builtin_memcpy(&header, bytes, sizeof header);
    KPACK_TRY(check_version(error, "format", header.format, schema::format_version));
    KPACK_TRY(check_version(error, "ABI", header.abi, KPACK_ABI_VERSION));
    if (header.header_checksum != schema::checksum(bytes, offsetof(FileHeader, header_checksum)))
      return damaged(error, "header");
  }
  if (header.file_size > size) {
    return fail(error, KPACK_DAMAGED, "the pack is truncated to %0 of %1 bytes", nullptr,
                {static_cast<int64_t>(size), static_cast<int64_t>(header.file_size)});
  }
  if (header.file_size < uint64_t{header.index_size} + sizeof header + header.signature_size)
    return malformed(error);
  return check_alignment(error, bytes, ((header.alignment - 1) | 7) + size_t{1}, "pack");
}

/// Where the last segment ends, and the signature starts.
size_t signed_size(const FileHeader& header) {
  return static_cast<size_t>(header.file_size) - header.signature_size;
}

/// Checks what lies around the index and the segments: the header, and the signature's checksum.
KPACK_ONE_COPY kpack_status check_ends(const uint8_t* file, size_t size, kpack_error* error) {
  KPACK_TRY(check_header(file, size, error));
  const FileHeader& header = header_of(file);
  const uint8_t* signature = file + signed_size(header);
  if (header.signature_size != 0) {
    uint32_t expected = 0;
    if (header.signature_size < sizeof expected) return malformed(error);
    __builtin_memcpy(&expected, signature, sizeof expected);
    signature += sizeof expected;
    if (expected != schema::checksum(signature, header.signature_size - sizeof expected))
      return damaged(error, "signature");
  }
  return KPACK_OK;
}

kpack_status check_signature(const uint8_t* file, const kpack_hooks* hooks, kpack_error* error) {
  if (hooks == nullptr || hooks->check_signature == nullptr) return KPACK_OK;
  const FileHeader& header = header_of(file);
  if (header.signature_kind != schema::SignatureKind::ed25519 ||
      header.signature_size != sizeof(schema::Ed25519Signature)) {
    return fail(error, KPACK_UNTRUSTED, "the pack is not signed");
  }
  const uint8_t* signature = file + signed_size(header) + offsetof(schema::Ed25519Signature, bytes);
  if (hooks->check_signature(hooks->self, signature, file, signed_size(header)) == 0)
    return KPACK_OK;
  return fail(error, KPACK_UNTRUSTED, "the pack was altered, or signed with another key");
}

/// Checks where the segments lie, and either their weights and padding or all else in them.
KPACK_ONE_COPY_IF_FULL inline kpack_status check_segments(const uint8_t* file, bool checks_weights,
                                                          kpack_error* error) {
  const size_t limit = signed_size(header_of(file));
  size_t next = sizeof(FileHeader) + header_of(file).index_size;
  for (const Segment& segment : segments_of(file)) {
    if (segment.offset < next || segment.offset > limit) return malformed(error);
    const auto start = static_cast<size_t>(segment.offset);
    if (segment.size > limit - start) return malformed(error);
    const auto size = static_cast<size_t>(segment.size);
    for (; checks_weights && next < start; ++next) {
      if (file[next] != 0) return damaged(error, "padding");
    }
    if ((segment.kind == Segment::constants) == checks_weights &&
        segment.checksum != schema::checksum(file + start, size)) {
      return damaged(error, checks_weights ? "weights" : "code");
    }
    next = start + size;
  }
  return next == limit ? KPACK_OK : malformed(error);
}

KPACK_ONE_COPY kpack_status open_contents(kpack_pack& pack, const uint8_t* file,
                                          kpack_error* error) {
  const FileHeader& header = header_of(file);
  const uint8_t* index = file + sizeof header;
  if (header.index_checksum != schema::checksum(index, header.index_size))
    return damaged(error, "index");
  if (!is_static_core && !is_well_formed(index, header.index_size)) return malformed(error);
  KPACK_TRY(check_segments(file, false, error));
  pack = {file, {}};
  return KPACK_OK;
}

/// Feature bits rise with what they add, so the largest mask that fits is the best.
KPACK_ONE_COPY_IF_FULL inline Table best_variant(Table entry, const char* soc,
                                                 const kpack_cpu& cpu) {
  Table best;
  for (const uint32_t& offset : entry.vector<uint32_t>(EntryField::variants)) {
    const Table variant = Table::at(&offset);
    const auto architecture = variant.get<uint32_t>(VariantField::architecture);
    const auto& features = variant.get<uint64_t>(VariantField::features);
    const char* its_soc = variant.string(VariantField::soc);
    const bool wants_device = !is_static_core && *soc != 0;
    if ((wants_device ? __builtin_strcmp(its_soc, soc) == 0 : *its_soc == 0) &&
        (architecture == cpu.architecture || (architecture == 0 && wants_device)) &&
        (features & ~cpu.features) == 0 && features >= best.get<uint64_t>(VariantField::features)) {
      best = variant;
    }
  }
  return best;
}

/// Whether it has no symbolic dims, and only the pack's own CPU kernels.
bool is_static(Table variant) {
  for (const uint32_t& kernel : variant.vector<uint32_t>(VariantField::kernels)) {
    if (Table::at(&kernel).get<uint8_t>(KernelField::kind) != KPACK_KERNEL_CPU) return false;
  }
  return variant.count(VariantField::symbols) == 0;
}

}  // namespace

kpack_status find_entry(Table index, const char* name, Table& entry, kpack_error* error) {
  const auto entries = index.vector<uint32_t>(IndexField::entries);
  if (name == nullptr && entries.size != 1)
    return fail(error, KPACK_NOT_FOUND, "the pack has %0 entries: name one", nullptr, entries.size);
  for (const uint32_t& offset : entries) {
    entry = Table::at(&offset);
    if (name == nullptr || __builtin_strcmp(name, entry.string(EntryField::name)) == 0)
      return KPACK_OK;
  }
  return fail(error, KPACK_NOT_FOUND, "the pack has no entry \"%s\"", name);
}

kpack_status select(const kpack_pack& pack, const char* entry, const char* soc,
                    const kpack_cpu& cpu, kpack_variant& variant, kpack_error* error) {
  Table found;
  KPACK_TRY(find_entry(index_of(pack.bytes), entry, found, error));
  const Table table = best_variant(found, soc, cpu);
  if (!table.exists()) {
    return fail(error, KPACK_UNSUPPORTED_TARGET,
                "the pack is built for %s, which this CPU cannot run",
                found.table(EntryField::variants, 0).string(VariantField::target));
  }
  const Span<Segment> segments = segments_of(pack.bytes);
  if (!is_consistent(table, segments)) return malformed(error);
  if (is_static_core && !is_static(table)) return fail(error, KPACK_UNSUPPORTED_TASK, "");

  const Segment& code = segments[table.get<uint32_t>(VariantField::code_segment)];
  variant = {};
  variant.code = pack.bytes + code.offset;
  variant.code_size = static_cast<size_t>(code.size);
  variant.target = table.string(VariantField::target);
  variant.input_count = table.count(VariantField::input_names);
  variant.output_count = table.count(VariantField::output_names);
  variant.kernel_count = table.count(VariantField::kernels);
  variant.stream_count = table.get<uint32_t>(VariantField::stream_count);
  variant.event_count = table.get<uint32_t>(VariantField::event_count);
  variant.arena_alignment = table.get<uint32_t>(VariantField::arena_alignment);
  variant.stack_bytes = table.get<uint32_t>(VariantField::stack_bytes);
  variant.context_size = context_size(table);
  variant.bytes = pack.bytes;
  variant.record = table.start();
  return KPACK_OK;
}

}  // namespace kpack::core

using namespace kpack::core;

kpack_status kpack_open_with_hooks(kpack_pack* pack, const void* bytes, size_t size,
                                   const kpack_hooks* hooks, kpack_error* error) {
  const auto* file = static_cast<const uint8_t*>(bytes);
  KPACK_TRY(check_ends(file, size, error));
  KPACK_TRY(check_signature(file, hooks, error));
  KPACK_TRY(open_contents(*pack, file, error));

  if (hooks != nullptr && hooks->synchronize_code != nullptr) {
    for (const Segment& segment : segments_of(file)) {
      if (segment.kind != Segment::code) continue;
      hooks->synchronize_code(hooks->self, file + segment.offset,
                              static_cast<size_t>(segment.size));
    }
  }
  return KPACK_OK;
}

kpack_status kpack_open(kpack_pack* pack, const void* bytes, size_t size, kpack_error* error) {
  const auto* file = static_cast<const uint8_t*>(bytes);
  KPACK_TRY(check_ends(file, size, error));
  return open_contents(*pack, file, error);
}

kpack_status kpack_verify(const kpack_pack* pack, kpack_error* error) {
  return check_segments(pack->bytes, true, error);
}

size_t kpack_pack_size(const kpack_pack* pack) {
  return static_cast<size_t>(header_of(pack->bytes).file_size);
}

uint32_t kpack_entry_count(const kpack_pack* pack) {
  return index_of(pack->bytes).count(IndexField::entries);
}

const char* kpack_entry_name(const kpack_pack* pack, uint32_t entry) {
  const Table table = index_of(pack->bytes).table(IndexField::entries, entry);
  return table.exists() ? table.string(EntryField::name) : nullptr;
}

kpack_status kpack_select(const kpack_pack* pack, const char* entry, kpack_cpu cpu,
                          kpack_variant* variant, kpack_error* error) {
  return select(*pack, entry, "", cpu, *variant, error);
}
