// What a pack says for people and tools, and a run does not need.
#include "kpack/host.h"
#include "runtime/core/context.h"
#include "runtime/core/failure.h"

using namespace kpack::core;

kpack_status kpack_entry_metadata(const kpack_pack* pack, const char* entry, uint32_t index,
                                  kpack_property* property, kpack_error* error) {
  Table found;
  KPACK_TRY(find_entry(index_of(pack->bytes), entry, found, error));
  const Table item = found.table(EntryField::metadata, index);
  if (!item.exists()) {
    return fail(error, KPACK_NOT_FOUND, "entry \"%s\" has %0 items of metadata",
                found.string(EntryField::name), found.count(EntryField::metadata));
  }
  const Span<char> key = item.vector<char>(PropertyField::key);
  const Span<char> value = item.vector<char>(PropertyField::value);
  *property = {key.data, key.size, value.data, value.size};
  return KPACK_OK;
}

const char* kpack_dim_name(const kpack_context* context, kpack_role role, uint32_t index,
                           uint32_t axis) {
  const bool is_input = role == KPACK_INPUT;
  if (role > KPACK_OUTPUT || index >= (is_input ? context->input_count : context->output_count))
    return nullptr;
  const Tensor& tensor = context->tensors[is_input ? index : context->input_count + index];
  if (axis >= tensor.rank) return nullptr;
  const Size& dim = context->variant.vector<Size>(VariantField::dims)[tensor.first_dim + axis];
  // Symbol i lives in slot i. A fixed dim's slot of -1 is past them all.
  const Table symbol =
      context->variant.table(VariantField::symbols, static_cast<uint32_t>(dim.actual));
  return symbol.exists() ? symbol.string(SymbolField::name) : nullptr;
}
