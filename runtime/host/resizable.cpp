// The second variant of an entry whose first takes only the shapes that its file stores.
#include "kpack/host.h"
#include "runtime/core/context.h"
#include "runtime/core/failure.h"

using namespace kpack::core;

namespace {

/// It stands just before the other, and has the same code segment, which no other target shares.
Table resizable_beside(Table entry, Table stored) {
  Table previous;
  for (const uint32_t& offset : entry.vector<uint32_t>(EntryField::variants)) {
    const Table variant = Table::at(&offset);
    if (variant.start() == stored.start()) break;
    previous = variant;
  }
  const bool is_twin = previous.get<uint32_t>(VariantField::code_segment) ==
                           stored.get<uint32_t>(VariantField::code_segment) &&
                       __builtin_strcmp(previous.string(VariantField::target),
                                        stored.string(VariantField::target)) == 0;
  return is_twin ? previous : Table();
}

}  // namespace

kpack_status kpack_select_resizable(const char* entry, const kpack_variant* variant,
                                    kpack_variant* resizable, kpack_error* error) {
  Table found;
  KPACK_TRY(find_entry(index_of(variant->bytes), entry, found, error));
  const Table table = resizable_beside(found, Table(variant->record));
  if (!table.exists()) return fail(error, KPACK_NOT_FOUND, "the entry has no resizable variant");
  if (!is_consistent(table, segments_of(variant->bytes)) ||
      table.count(VariantField::input_names) != variant->input_count ||
      table.count(VariantField::output_names) != variant->output_count) {
    return fail(error, KPACK_DAMAGED, "the pack's index is malformed, or needs a newer runtime");
  }
  *resizable = *variant;
  resizable->kernel_count = table.count(VariantField::kernels);
  resizable->stream_count = table.get<uint32_t>(VariantField::stream_count);
  resizable->event_count = table.get<uint32_t>(VariantField::event_count);
  resizable->arena_alignment = table.get<uint32_t>(VariantField::arena_alignment);
  resizable->stack_bytes = table.get<uint32_t>(VariantField::stack_bytes);
  resizable->context_size = context_size(table);
  resizable->record = table.start();
  return KPACK_OK;
}
