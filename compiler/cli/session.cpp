#include "compiler/cli/session.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "compiler/frontend/tensor_file.h"
#include "compiler/ir/dim.h"
#include "packer/error.h"

namespace kpack::cli {
namespace {

constexpr int64_t alignment = 64;

kpack_shape shape_of(const Array& array) {
  if (array.shape().size() > KPACK_MAX_RANK)
    throw Error("an input has rank {}, past the limit of {}", array.shape().size(), KPACK_MAX_RANK);
  kpack_shape shape = {static_cast<uint32_t>(array.shape().size()), {}};
  std::ranges::copy(array.shape(), shape.dims);
  return shape;
}

}  // namespace

void succeed(const std::function<kpack_status(kpack_error*)>& call) {
  kpack_error error = {};
  char text[1024];
  if (call(&error) > KPACK_MORE) throw Error("{}", kpack_error_text(&error, text, sizeof text));
}

Module open_module(const std::string& path, bool verifies) {
  return within(path, [&] {
    kpack_module* opened = nullptr;
    succeed([&](kpack_error* error) { return kpack_module_open(path.c_str(), &opened, error); });
    Module module(opened, kpack_module_close);
    if (verifies)
      succeed([&](kpack_error* error) { return kpack_verify(kpack_module_pack(opened), error); });
    return module;
  });
}

Session::Session(kpack_module* module, const std::string& entry, unsigned threads) {
  succeed([&](kpack_error* error) {
    const kpack_status status =
        kpack_module_select(module, entry.empty() ? nullptr : entry.c_str(), &variant_, error);
    if (status != KPACK_NOT_FOUND) return status;
    std::string names;
    for (uint32_t i = 0; const char* name = kpack_entry_name(kpack_module_pack(module), i); ++i)
      names += fmt::format("\n  --entry {}", name);
    throw Error("{}; choose one of{}",
                entry.empty() ? "the pack has several entries"
                              : fmt::format("the pack has no entry \"{}\"", entry),
                names);
  });
  void* memory = allocate(static_cast<int64_t>(variant_.context_size));
  succeed([&](kpack_error* error) {
    return kpack_context_init(&variant_, memory, variant_.context_size, &context_, error);
  });
  kpack_pool* pool = nullptr;
  succeed([&](kpack_error* error) { return kpack_pool_create(threads, &pool, error); });
  pool_.reset(pool);
}

void* Session::allocate(int64_t bytes) {
  void* memory =
      bytes < INT64_MAX / 2
          ? std::aligned_alloc(alignment, static_cast<size_t>(round_up(bytes + 1, alignment)))
          : nullptr;
  if (memory == nullptr) throw Error("out of memory for a buffer of {} bytes", bytes);
  return memory_.emplace_back(memory, std::free).get();
}

kpack_tensor_info Session::input(uint32_t index) const {
  kpack_tensor_info info = {};
  kpack_tensor(context_, KPACK_INPUT, index, KPACK_BOUND, &info, nullptr);
  return info;
}

std::vector<Array> Session::read_inputs(const std::vector<std::string>& arguments) const {
  std::vector<std::string> paths(variant_.input_count);
  std::vector<std::string> names;
  names.reserve(paths.size());
  for (uint32_t i = 0; i < paths.size(); ++i) names.emplace_back(input(i).name);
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
  for (const std::string& path : paths)
    arrays.push_back(path.empty() ? Array() : read_tensor_file(path, files));
  return arrays;
}

void Session::bind(std::vector<Array> inputs) {
  std::vector<kpack_shape> shapes;
  for (uint32_t i = 0; i < inputs.size(); ++i) {
    const kpack_tensor_info expected = input(i);
    const auto dtype = static_cast<DType>(expected.dtype);
    if (inputs[i].dtype() == DType::none)
      throw Error("input \"{0}\" is missing; give it with --input {0}=FILE", expected.name);
    if (inputs[i].dtype() != dtype)
      throw Error("input \"{}\" has the dtype {}, expected {}", expected.name,
                  name_of(inputs[i].dtype()), name_of(dtype));
    shapes.push_back(shape_of(inputs[i]));
  }
  succeed([&](kpack_error* error) {
    return kpack_resize(context_, shapes.data(), variant_.input_count, error);
  });

  for (uint32_t i = 0; i < inputs.size(); ++i) {
    const auto bytes = inputs[i].bytes();
    void* data = std::memcpy(allocate(std::ssize(bytes)), bytes.data(), bytes.size());
    succeed([&](kpack_error* error) {
      return kpack_bind_input(context_, i, data, bytes.size(), error);
    });
    inputs[i] = {};
  }
  for (uint32_t i = 0; i < variant_.output_count; ++i) {
    kpack_tensor_info info = {};
    succeed([&](kpack_error* error) {
      return kpack_tensor(context_, KPACK_OUTPUT, i, KPACK_BOUND, &info, error);
    });
    void* data = allocate(info.bytes);
    outputs_.push_back(static_cast<std::byte*>(data));
    succeed([&](kpack_error* error) {
      return kpack_bind_output(context_, i, data, static_cast<size_t>(info.bytes), error);
    });
  }
  int64_t bytes = 0;
  succeed(
      [&](kpack_error* error) { return kpack_arena_size(context_, KPACK_BOUND, &bytes, error); });
  succeed([&](kpack_error* error) {
    return kpack_bind_arena(context_, allocate(bytes), static_cast<size_t>(bytes), error);
  });
}

void Session::run() const {
  succeed([&](kpack_error* error) { return kpack_run(context_, executor(), error); });
}

std::vector<std::pair<std::string, Array>> Session::outputs() const {
  std::vector<std::pair<std::string, Array>> arrays;
  for (uint32_t i = 0; i < variant_.output_count; ++i) {
    kpack_tensor_info info = {};
    succeed([&](kpack_error* error) {
      return kpack_tensor(context_, KPACK_OUTPUT, i, KPACK_ACTUAL, &info, error);
    });
    arrays.emplace_back(info.name, Array(static_cast<DType>(info.dtype),
                                         {info.shape.dims, info.shape.dims + info.shape.rank},
                                         {outputs_[i], static_cast<size_t>(info.bytes)}));
  }
  return arrays;
}

}  // namespace kpack::cli
