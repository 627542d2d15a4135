#include "compiler/cli/execute/inputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <random>
#include <set>

#include "compiler/cli/execute/state.h"
#include "compiler/frontend/tensor_file.h"
#include "kpack/host.h"
#include "packer/support/error.h"

namespace kpack::cli {
namespace {

struct Input {
  std::string name;
  DType dtype;
  std::vector<int64_t> bounds;         ///< -1 where a dim has none.
  std::vector<const char*> dim_names;  ///< Null where a dim is fixed.
  std::optional<Array> value = std::nullopt;
};

using Inputs = std::vector<Input>;

Inputs inputs_of(const kpack_context* context) {
  Inputs inputs;
  kpack_tensor_info info;
  for (uint32_t i = 0;
       kpack_tensor(context, KPACK_INPUT, i, KPACK_BOUND, &info, nullptr) != KPACK_INVALID_ARGUMENT;
       ++i) {
    inputs.push_back({info.name,
                      static_cast<DType>(info.dtype),
                      {info.shape.dims, info.shape.dims + info.shape.rank},
                      {}});
    for (uint32_t axis = 0; axis < info.shape.rank; ++axis)
      inputs.back().dim_names.push_back(kpack_dim_name(context, KPACK_INPUT, i, axis));
  }
  return inputs;
}

std::string names_of(const Inputs& inputs) {
  std::vector<std::string> names(inputs.size());
  std::ranges::transform(inputs, names.begin(), &Input::name);
  return fmt::to_string(fmt::join(names, ", "));
}

bool is_vacant(const Input& input) { return !input.value; }

void give(Input& input, Array value) {
  if (input.value) throw Error("input \"{}\" is given twice", input.name);
  if (value.dtype() != input.dtype) {
    throw Error("input \"{}\" has the dtype {}, expected {}", input.name, name_of(value.dtype()),
                name_of(input.dtype));
  }
  input.value = std::move(value);
}

/// An input that has a value keeps it. Gives the arrays that are named after no input.
std::vector<std::string> give_by_name(Inputs& inputs, const NpzFile& file) {
  std::vector<std::string> names = file.names();
  for (size_t i = 0; i < inputs.size(); ++i) {
    // NumPy numbers the arrays that it is given no names for.
    for (const std::string& name : {inputs[i].name, fmt::format("arr_{}", i)}) {
      if (std::erase(names, name) > 0 && is_vacant(inputs[i])) give(inputs[i], file.read(name));
    }
  }
  return names;
}

void give_arguments(Inputs& inputs, const std::vector<std::string>& arguments) {
  FileLog files;
  std::vector<std::string> archives;
  std::vector<std::string> unnamed;
  for (const std::string& argument : arguments) {
    const auto input = std::ranges::find_if(
        inputs, [&](const Input& each) { return argument.starts_with(each.name + '='); });
    if (input != inputs.end()) {
      give(*input, read_tensor_file(argument.substr(input->name.size() + 1), files, input->name));
    } else if (argument.find('=') != std::string::npos && !std::filesystem::exists(argument)) {
      throw Error("there is no input \"{}\"; the inputs are {}",
                  argument.substr(0, argument.find('=')), names_of(inputs));
    } else {
      (NpzFile::has_extension(argument) ? archives : unnamed).push_back(argument);
    }
  }
  std::map<std::string, std::vector<std::string>> strays;
  for (const std::string& path : archives) strays[path] = give_by_name(inputs, NpzFile(path));
  const auto given = inputs.size() - std::ranges::count_if(inputs, is_vacant) + unnamed.size();
  if (given > inputs.size())
    throw Error("got {} inputs, but the entry takes {}: {}", given, inputs.size(),
                names_of(inputs));
  for (const std::string& path : unnamed)
    give(*std::ranges::find_if(inputs, is_vacant), read_tensor_file(path, files));

  // An archive may hold more, such as the expected outputs. But beside a gap, that is a
  // misspelling.
  for (const auto& [path, names] : strays) {
    if (names.empty() || given == inputs.size()) continue;
    throw Error("{} has no array \"{}\", and its \"{}\" is no input; the inputs are {}", path,
                std::ranges::find_if(inputs, is_vacant)->name, names[0], names_of(inputs));
  }
}

/// Adds the dims of the inputs that have values. The runtime finds any that disagree.
DimValues known_dims(const kpack_context* context, const Inputs& inputs, const DimValues& stated) {
  std::set<std::string> names;
  for (const auto& [name, offset] : state_lengths(context)) names.insert(name);
  DimValues known = stated;
  for (const Input& input : inputs) {
    for (size_t axis = 0; axis < input.dim_names.size(); ++axis) {
      const char* name = input.dim_names[axis];
      if (name == nullptr) continue;
      names.insert(name);
      if (!input.value || axis >= input.value->shape().size()) continue;
      const int64_t value = input.value->shape()[axis];
      if (known.try_emplace(name, value).first->second != value && stated.contains(name)) {
        throw Error("--dim says that \"{}\" is {}, but in input \"{}\" it is {}", name, known[name],
                    input.name, value);
      }
    }
  }
  for (const auto& [name, value] : stated) {
    if (names.contains(name)) continue;
    throw Error("--dim names \"{}\", which is no symbolic dim of the entry; it has [{}]", name,
                fmt::join(names, ", "));
  }
  return known;
}

/// Floats in [0, 1), and zeros, which are valid as indices, for any other type.
Array invent(const Input& input, const DimValues& dims) {
  std::vector<int64_t> shape = input.bounds;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const char* name = input.dim_names[axis];
    if (name == nullptr) continue;
    const int64_t bound = shape[axis];
    if (dims.contains(name)) shape[axis] = dims.at(name);
    if (shape[axis] < 0) {
      throw Error(
          "input \"{0}\" has the unbounded dim \"{1}\"\n"
          "  set it with --dim {1}=N, or give --input {0}=FILE",
          input.name, name);
    }
    if (bound >= 0 && shape[axis] > bound)
      throw Error("dim \"{}\" is {}, but its range ends at {}", name, shape[axis], bound);
  }
  const Array array(input.dtype, shape);
  std::minstd_rand random(1);
  for (int64_t i = 0; is_float(array.dtype()) && i < array.size(); ++i)
    array.set(i, scalar_of(array.dtype(), std::uniform_real_distribution()(random)));
  return array;
}

}  // namespace

std::vector<Array> read_inputs(const kpack_context* context,
                               const std::vector<std::string>& arguments, bool invents,
                               const DimValues& dims) {
  Inputs inputs = inputs_of(context);
  give_arguments(inputs, arguments);
  const DimValues known = known_dims(context, inputs, dims);
  std::vector<Array> arrays;
  arrays.reserve(inputs.size());
  for (const Input& input : inputs) {
    if (!input.value && !invents)
      throw Error("input \"{0}\" is missing; give it with --input {0}=FILE", input.name);
    arrays.push_back(input.value ? *input.value : invent(input, known));
  }
  return arrays;
}

}  // namespace kpack::cli
