#include "compiler/cli/execute/runner.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "compiler/frontend/tensor_file.h"
#include "kpack/ascend.hpp"
#include "kpack/ed25519.h"
#include "packer/keys.h"

namespace kpack::cli {
namespace {

std::shared_ptr<runtime::Device> open_device(const std::string& name,
                                             const kpack_executor* executor) {
  if (!name.starts_with("ascend")) return runtime::host_device(executor);
  const char* library = std::getenv("KPACK_ACL_LIBRARY");
  const size_t colon = name.find(':');
  return runtime::ascend_device({colon != std::string::npos ? std::stoi(name.substr(colon + 1)) : 0,
                                 library != nullptr ? library : "", nullptr, executor});
}

void check_entry(const std::vector<std::string>& entries, const std::string& entry) {
  if (entry.empty() ? entries.size() == 1 : std::ranges::count(entries, entry) > 0) return;
  throw Error("{}; choose one of\n  --entry {}",
              entry.empty() ? "the pack has several entries"
                            : fmt::format("the pack has no entry \"{}\"", entry),
              fmt::join(entries, "\n  --entry "));
}

/// Floats in [0, 1), and zeros, which are valid as indices, for any other type.
Array sample_input(const kpack_tensor_info& info) {
  if (info.bytes < 0)
    throw Error("input \"{0}\" has an unbounded dim; give it with --input {0}=FILE", info.name);
  const Array array(static_cast<DType>(info.dtype),
                    {info.shape.dims, info.shape.dims + info.shape.rank});
  std::minstd_rand random(1);
  for (int64_t i = 0; is_float(array.dtype()) && i < array.size(); ++i)
    array.set(i, scalar_of(array.dtype(), std::uniform_real_distribution()(random)));
  return array;
}

}  // namespace

runtime::Pack open_verified(const std::string& path, const std::optional<std::string>& key) {
  runtime::Pack pack = key ? runtime::Pack(path, kpack_trust_key(read_public_key(*key).data()))
                           : runtime::Pack(path);
  pack.verify();
  return pack;
}

Bytes contents_of(const runtime::Pack& pack) {
  const kpack_pack* opened = kpack_module_pack(pack.module());
  return {reinterpret_cast<const std::byte*>(opened->bytes), kpack_pack_size(opened)};
}

runtime::Pack open_verified(const RunOptions& options) {
  runtime::Pack pack = open_verified(options.pack, options.key);
  check_entry(pack.entries(), options.entry);
  return pack;
}

Runner::Runner(const RunOptions& options) {
  const runtime::Pack pack = open_verified(options);
  kpack_pool* pool = nullptr;
  kpack_error error;
  if (kpack_pool_create(options.threads, &pool, &error) != KPACK_OK) throw runtime::Error(error);
  pool_ = {pool, kpack_pool_destroy};

  // An entry that is built for Ascend alone goes to the first device.
  kpack_variant variant;
  const bool needs_ascend =
      kpack_select(kpack_module_pack(pack.module()),
                   options.entry.empty() ? nullptr : options.entry.c_str(), kpack_host_cpu(),
                   &variant, &error) == KPACK_UNSUPPORTED_TARGET &&
      std::string_view(error.subject).starts_with("ascend");
  session_.emplace(pack, options.entry,
                   open_device(options.device.empty() && needs_ascend ? "ascend" : options.device,
                               kpack_pool_executor(pool)));
}

std::vector<Array> read_inputs(const kpack_context* context,
                               const std::vector<std::string>& arguments, bool invents) {
  std::vector<kpack_tensor_info> expected;
  std::vector<std::string> names;
  for (kpack_tensor_info info;
       kpack_tensor(context, KPACK_INPUT, static_cast<uint32_t>(names.size()), KPACK_BOUND, &info,
                    nullptr) != KPACK_INVALID_ARGUMENT;) {
    names.emplace_back(expected.emplace_back(info).name);
  }
  std::vector<std::string> paths(names.size());
  std::vector<std::string> unnamed;
  for (const std::string& argument : arguments) {
    const auto name = std::ranges::find_if(
        names, [&](const std::string& each) { return argument.starts_with(each + '='); });
    if (name != names.end()) {
      std::string& path = paths[static_cast<size_t>(name - names.begin())];
      if (!path.empty()) throw Error("input \"{}\" is given twice", *name);
      path = argument.substr(name->size() + 1);
    } else if (argument.find('=') != std::string::npos && !std::filesystem::exists(argument)) {
      throw Error("there is no input \"{}\"; the inputs are {}",
                  argument.substr(0, argument.find('=')), fmt::join(names, ", "));
    } else {
      unnamed.push_back(argument);
    }
  }
  for (const std::string& path : unnamed) {
    const auto vacant = std::ranges::find(paths, "");
    if (vacant == paths.end())
      throw Error("got {} inputs, but the entry takes {}: {}", arguments.size(), names.size(),
                  fmt::join(names, ", "));
    *vacant = path;
  }
  FileLog files;
  std::vector<Array> arrays;
  arrays.reserve(paths.size());
  for (const kpack_tensor_info& info : expected) {
    const std::string& path = paths[arrays.size()];
    if (path.empty() && !invents)
      throw Error("input \"{0}\" is missing; give it with --input {0}=FILE", info.name);
    const DType found =
        arrays.emplace_back(path.empty() ? sample_input(info) : read_tensor_file(path, files))
            .dtype();
    const auto dtype = static_cast<DType>(info.dtype);
    if (found != dtype)
      throw Error("input \"{}\" has the dtype {}, expected {}", info.name, name_of(found),
                  name_of(dtype));
  }
  return arrays;
}

void Runner::bind(std::vector<Array> inputs) {
  std::vector<runtime::Shape> shapes(inputs.size());
  std::ranges::transform(inputs, shapes.begin(), &Array::shape);
  session_->resize(shapes);

  runtime::Device& device = *session_->device();
  for (size_t i = 0; i < inputs.size(); ++i) {
    device.upload(inputs_.emplace_back(device.allocate(session_->input(i).bytes)),
                  inputs[i].bytes().data(), inputs[i].bytes().size());
    inputs[i] = {};
  }
  outputs_ = session_->allocate_outputs();
  session_->bind(inputs_, outputs_);
}

std::vector<std::pair<std::string, Array>> Runner::outputs() const {
  std::vector<std::pair<std::string, Array>> arrays;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const runtime::TensorInfo info = session_->output(i);
    const Array& array =
        arrays.emplace_back(info.name, Array(static_cast<DType>(info.dtype), info.shape)).second;
    session_->device()->download(array.bytes().data(), outputs_[i], array.bytes().size());
  }
  return arrays;
}

}  // namespace kpack::cli
