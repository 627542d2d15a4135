#include "compiler/driver/driver.h"

#include "compiler/driver/find_state.h"
#include "compiler/driver/find_targets.h"
#include "compiler/driver/keep_tensors.h"
#include "compiler/driver/stored_shapes.h"
#include "compiler/frontend/tensor_file.h"
#include "compiler/frontend/tflite_state.h"
#include "compiler/ops/kop/ops.h"
#include "packer/support/threads.h"

namespace kpack {
namespace {

/// Walks of the IR recurse as deep as the graph is. Untouched stack costs nothing.
constexpr size_t stack_bytes = size_t{512} << 20;

/// What a request's files hold.
struct Sources {
  std::vector<Model> models;
  kop::Library library;
  InputOverrides overrides;
};

void settle_state(Model& model, const Request& request) {
  const bool keeps_variables = std::ranges::count(request.state, "") > 0;
  if (request.carries_state && keeps_variables)
    throw BadRequest("--carry-state and --state with no value exclude each other");
  if (request.carries_state) return carry_state(model.graph);
  if (keeps_variables || !has_state(model.graph) || !request.on_note) return;
  request.on_note(fmt::format(
      "{} has state, which each run starts afresh\n"
      "  --state keeps it from run to run, and --carry-state makes it inputs and outputs",
      model.source));
}

std::vector<Model> read_input(const std::filesystem::path& path, const Request& request,
                              FileLog& files) {
  const auto held = request.files_in_memory.find(path);
  return held != request.files_in_memory.end() ? read_models(path, std::string(held->second), files)
                                               : read_models(path, files);
}

Array read_constant(const std::string& name, const std::filesystem::path& path,
                    const Request& request, FileLog& files) {
  const auto held = request.files_in_memory.find(path);
  if (held == request.files_in_memory.end()) return read_tensor_file(path, files, name);
  return within(path, [&] { return decode_npy(std::string(held->second)); });
}

Sources read_sources(const Request& request, FileLog& files) {
  if (request.inputs.empty()) throw BadRequest("there is no input to compile");
  Sources sources{{}, {}, {request.dims, request.shapes, {}}};
  for (const auto& [name, path] : request.constants)
    sources.overrides.constants[name] = read_constant(name, path, request, files);
  std::vector<std::string> definitions;
  for (const std::filesystem::path& input : request.inputs) {
    if (lower_case(input).ends_with(".kop")) {
      definitions.push_back(input);
    } else {
      std::ranges::move(read_input(input, request, files), std::back_inserter(sources.models));
    }
  }
  for (Model& model : sources.models) settle_state(model, request);
  sources.library = kop::read_library(definitions, files);
  if (sources.models.empty()) {
    sources.models = kop::standalone_models(sources.library, request.dtypes, request.attributes);
  } else if (!request.dtypes.empty() || !request.attributes.empty()) {
    throw BadRequest("--dtype and --attr are for .kop files that are compiled alone");
  }
  sources.overrides.state = find_state(sources.models, request.state);
  keep_tensors(sources.models, request.kept_tensors);
  for (Model& model : sources.models)
    put_state_last(model.graph, sources.overrides.state[model.name]);
  return sources;
}

/// The IR is made, used and destroyed on the deep stack, since freeing it recurses too.
template <typename Product, typename Make>
Compiled<Product> serve(const Request& request, std::vector<Target> targets, const Make& make) {
  Compiled<Product> result;
  result.targets = std::move(targets);
  run_on_threads(1, stack_bytes, [&] {
    const Sources sources = read_sources(request, result.files_read);
    const auto lower = [&](const std::vector<Model>& models, const Target& target) {
      const Placement placement{request.externals, target.accelerator.get(),
                                request.options.passes.allows_fallback, &sources.library};
      return lower_models(models, sources.overrides, placement, &result.files_read);
    };
    const StoredShapes shapes(sources.models, request, lower);
    result.product = make(result.targets, std::bind_front(&StoredShapes::entries, &shapes),
                          std::bind_front(&StoredShapes::resizable_entries, &shapes));
  });
  return result;
}

}  // namespace

Compiled<PackWriter> compile(const Request& request) {
  return serve<PackWriter>(
      request, find_targets(request),
      [&](const auto& targets, const EntrySource& entries, const EntrySource& resizable) {
        return write_pack(entries, targets, request.options, resizable);
      });
}

Compiled<std::string> list(const Request& request, const Listing& listing) {
  const bool is_mlir = listing.code == CodeForm::mlir;
  return serve<std::string>(
      request, is_mlir ? find_mlir_target(request) : find_targets(request),
      [&](const auto& targets, const EntrySource& entries, const EntrySource&) {
        return write_listing(entries, targets, request.options, listing);
      });
}

}  // namespace kpack
