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
