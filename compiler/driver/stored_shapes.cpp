#include "compiler/driver/stored_shapes.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/frontend/tflite_placeholders.h"

namespace kpack {
namespace {

/// Whether the pack may have sizes that nothing bounds.
bool may_grow(const Target& target, const Request& request) {
  return !target.has_little_memory && !target.accelerator && !request.options.passes.max_arena;
}

bool is_named(const Request& request, const Model& model, const TensorSpec& tensor,
              const DimSpec& dim) {
  const auto names = [&](const auto& flags, const std::string& name) {
    return flags.contains(name) || flags.contains(model.name + ':' + name);
  };
  return names(request.dims, dim.name) || names(request.shapes, tensor.name) ||
         names(request.constants, tensor.name);
}

/// The flags that would give each placeholder of the inputs a size.
std::string flags_for(const std::vector<Model>& models) {
  std::string flags;
  for (const Model& model : models) {
    for (const std::string& dim : input_placeholders(model))
      flags += fmt::format(" --dim {}=N", dim);
  }
  return flags;
}

}  // namespace

std::vector<Model> StoredShapes::settled(const Target& target, bool opens_all) const {
  std::vector<Model> models = models_;
  for (Model& model : models) {
    const auto unless = [&](bool is_open) {
      return [&, is_open](const TensorSpec& tensor, const DimSpec& dim) {
        return is_open || is_named(request_, model, tensor, dim);
      };
    };
    open_placeholders(model, unless(opens_all), unless(may_grow(target, request_)));
  }
  return models;
}

std::vector<Entry> StoredShapes::entries(const Target& target) const {
  const std::vector<Model> stored = settled(target, false);
  const std::string flags = flags_for(stored);
  try {
    return lower_(stored, target);
  } catch (const Error& error) {
    if (flags.empty()) throw;
    // A fault that has nothing to do with the placeholders is reported from here.
    std::vector<Entry> resizable = lower_(settled(target, true), target);
    if (may_grow(target, request_)) return resizable;
    throw Error("{}\n  the file stores placeholders for some dims; give their sizes with{}",
                error.what(), flags);
  }
}

std::vector<Entry> StoredShapes::resizable_entries(const Target& target) const {
  // An external kernel is prepared once, for the kernels of one variant, and state is laid out for
  // one.
  if (!may_grow(target, request_) || !request_.externals.empty() || !request_.state.empty())
    return {};
  std::set<std::string> wanted;
  for (const Model& model : settled(target, false)) {
    if (!input_placeholders(model).empty()) wanted.insert(model.name);
  }
  if (wanted.empty()) return {};
  try {
    std::vector<Entry> entries = lower_(settled(target, true), target);
    std::erase_if(entries, [&](const Entry& entry) { return !wanted.contains(entry.name); });
    return entries;
  } catch (const Error& error) {
    if (request_.on_note)
      request_.on_note(fmt::format("the pack takes only the stored shapes: {}", error.what()));
    return {};
  }
}

}  // namespace kpack
