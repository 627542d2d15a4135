#include "compiler/cli/execute/state.h"

#include <cstring>

#include "runtime/cpp/from_core.h"

namespace kpack::cli {

std::map<std::string, size_t> state_lengths(const kpack_context* context) {
  using core::StatePartField;
  std::map<std::string, size_t> lengths;
  for (const uint32_t& item : context->variant.vector<uint32_t>(core::VariantField::state_parts)) {
    const core::Table part = core::Table::at(&item);
    if (part.get<uint8_t>(StatePartField::is_length) != 0)
      lengths[part.string(StatePartField::name)] = part.get<uint64_t>(StatePartField::offset);
  }
  return lengths;
}

runtime::Buffer start_state(kpack_context* context, const kpack_variant& variant,
                            const RunOptions& options) {
  const size_t size = kpack_state_size(&variant);
  if (size == 0 && !options.state.empty())
    throw Error("the entry has no state to keep in {}\n  compile it with --state", options.state);
  if (size == 0) return {};
  runtime::Buffer state = runtime::host_device()->allocate(size);
  std::memset(state.data, 0, size);
  runtime::call(kpack_bind_state, context, state.data, size);
  runtime::call(kpack_reset_state, context);
  if (!options.state.empty() && std::filesystem::exists(options.state)) {
    const std::string saved = read_file(options.state, UINT64_MAX);
    if (saved.size() != size) {
      throw Error(
          "{} has {} bytes, but the entry's state has {}\n"
          "  to start afresh, name a file that does not exist",
          options.state, saved.size(), size);
    }
    std::memcpy(state.data, saved.data(), size);
  }
  for (const auto& [name, offset] : state_lengths(context)) {
    const auto length = options.dims.find(name);
    if (length != options.dims.end() && size >= sizeof(int64_t) && offset <= size - sizeof(int64_t))
      std::memcpy(static_cast<char*>(state.data) + offset, &length->second, sizeof(int64_t));
  }
  return state;
}

}  // namespace kpack::cli
