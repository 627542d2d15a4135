#include "packer/ascend/tbe_metadata.h"

#include <llvm/ADT/APFloat.h>
#include <llvm/ADT/StringExtras.h>

#include <algorithm>
#include <map>

#include "packer/support/json_reader.h"

namespace kpack {
namespace {

uint32_t magic_number(const std::string& name) {
  constexpr uint32_t vector_core = 0x41415246;
  static const std::map<std::string, uint32_t> numbers = {
      {"RT_DEV_BINARY_MAGIC_ELF", 0x43554245},
      {"RT_DEV_BINARY_MAGIC_ELF_AICUBE", 0x41494343},
      {"RT_DEV_BINARY_MAGIC_ELF_AIVEC", vector_core},
      {"FFTS_BINARY_MAGIC_ELF_MIX_AIC", vector_core},
      {"FFTS_BINARY_MAGIC_ELF_MIX_AIV", vector_core}};
  if (!numbers.contains(name))
    throw Error("the magic \"{}\" is not that of an AI Core ELF binary", name);
  return numbers.at(name);
}

int64_t ranged(const Json& object, const std::string& key, int64_t fallback, int64_t least,
               int64_t most) {
  const int64_t value = json_field(object, key, fallback);
  if (value < least || value > most)
    throw Error("\"{}\" must be from {} to {}, but it is {}", key, least, most, value);
  return value;
}

/// `init_value`, in its dtype, repeated to fill a word.
uint32_t fill_pattern(const Json& parameter) {
  const auto value = json_field<double>(parameter, "init_value", 0);
  if (value == 0) return 0;
  const auto dtype = json_field<std::string>(parameter, "dtype");
  const auto real = [&](const llvm::fltSemantics& format) {
    llvm::APFloat number(value);
    bool inexact = false;
    number.convert(format, llvm::APFloat::rmNearestTiesToEven, &inexact);
    return static_cast<uint32_t>(number.bitcastToAPInt().getZExtValue());
  };
  if (dtype == "float" || dtype == "float32") return real(llvm::APFloat::IEEEsingle());
  if (dtype == "float16") return real(llvm::APFloat::IEEEhalf()) * 0x10001;
  if (dtype == "bfloat16") return real(llvm::APFloat::BFloat()) * 0x10001;
  const auto whole = static_cast<uint32_t>(json_field<int64_t>(parameter, "init_value"));
  if (dtype.ends_with("int8")) return (whole & 0xff) * 0x01010101;
  if (dtype.ends_with("int16")) return (whole & 0xffff) * 0x10001;
  if (dtype.ends_with("int32") || (dtype == "int64" && value == -1)) return whole;
  throw Error("an init_value of {} in {} is not supported", value, dtype);
}

std::vector<int64_t> read_workspaces(const Json& workspace) {
  const auto sizes = json_field<std::vector<int64_t>>(workspace, "size");
  const auto types = json_field<std::vector<int64_t>>(workspace, "type", {});
  if (json_field(workspace, "num", std::ssize(sizes)) != std::ssize(sizes) ||
      (!types.empty() && types.size() != sizes.size())) {
    throw Error("\"num\", \"size\" and \"type\" disagree on the number of workspaces");
  }
  for (const int64_t size : sizes) {
    if (size < -1) throw Error("{} is not a size", size);
  }
  return sizes;
}

TbeMetadata::Function read_function(const Json& item) {
  TbeMetadata::Function function{json_field<std::string>(item, "kernelName"), 0};
  if (item.contains("tilingKey") && item["tilingKey"].is_number_unsigned()) {
    function.key = item["tilingKey"].get<uint64_t>();
  } else if (llvm::StringRef(function.name).rsplit('_').second.getAsInteger(10, function.key)) {
    throw Error("the kernel \"{}\" has no tiling key", function.name);
  }
  return function;
}

TbeMetadata::Tensor read_tensor(const Json& item) {
  if (item.is_null()) return {};
  TbeMetadata::Tensor tensor{json_field<std::string>(item, "dtype", ""), std::nullopt};
  const auto shape = json_field<std::vector<int64_t>>(item, "shape", {-1});
  if (std::ranges::all_of(shape, [](int64_t dim) { return dim >= 0; })) tensor.shape = shape;
  return tensor;
}

/// An absent tensor is a null or is left out, and a list stands for a group of any length. Only the
/// first of a group has a known place among the op's tensors, and nothing after it has.
std::vector<TbeMetadata::Tensor> read_tensors(const Json& support, const std::string& key) {
  std::vector<TbeMetadata::Tensor> tensors;
  if (!support.contains(key)) return tensors;
  for (const Json& item : json_list(support, key)) {
    if (item.is_array()) {
      if (!item.empty()) tensors.push_back(read_tensor(item[0]));
      break;
    }
    const int64_t next = std::ssize(tensors);
    tensors.resize(std::max(next, ranged(item, "index", next, 0, UINT16_MAX)));
    tensors.push_back(read_tensor(item));
    if (json_field<std::string>(item, "paramType", "") == "dynamic") break;
  }
  return tensors;
}

void read_support(const Json& support, TbeMetadata& metadata) {
  metadata.is_static = json_field<std::string>(support, "opMode", "") == "static";
  metadata.inputs = read_tensors(support, "inputs");
  metadata.outputs = read_tensors(support, "outputs");
}

TbeMetadata::Generated read_generated(const Json& arguments) {
  const auto scalars = json_field<std::vector<int64_t>>(arguments, "scalars");
  return {json_field<bool>(arguments, "syncAddress"),
          static_cast<uint32_t>(ranged(arguments, "leadingNulls", 0, 0, UINT8_MAX)),
          {scalars.begin(), scalars.end()}};
}

}  // namespace

TbeMetadata parse_tbe_metadata(const std::string& text) {
  const Json json = parse_json(text);
  TbeMetadata metadata;
  metadata.file_name = json_field<std::string>(json, "binFileName");
  metadata.suffix = json_field<std::string>(json, "binFileSuffix");
  if ((metadata.file_name + metadata.suffix).find('/') != std::string::npos)
    throw Error("\"binFileName\" must be a name, not a path");
  metadata.kernel_name = json_field<std::string>(json, "kernelName");
  metadata.sha256 = llvm::StringRef(json_field<std::string>(json, "sha256")).lower();
  metadata.magic = magic_number(json_field<std::string>(json, "magic"));
  metadata.block_dim = ranged(json, "blockDim", 1, -1, UINT16_MAX);
  metadata.tiling_capacity = static_cast<uint32_t>(ranged(json, "opParaSize", 0, 0, INT32_MAX));
  metadata.synchronises = json_field<int64_t>(json, "intercoreSync", 0) == 1 ||
                          json_field<int64_t>(json, "modeInArgsFirstField", 0) == 1;
  metadata.keeps_absent_inputs =
      json_field<std::string>(json, "optionalInputMode", "") == "gen_placeholder";
  metadata.shares_workspace = json.contains("globalworkspace_spec_workspace");
  if (json.contains("supportInfo"))
    within("supportInfo", [&] { read_support(json["supportInfo"], metadata); });
  if (json.contains("kpackArguments")) metadata.generated = read_generated(json["kpackArguments"]);
  if (json.contains("workspace"))
    metadata.workspace_sizes =
        within("workspace", [&] { return read_workspaces(json["workspace"]); });
  for (const Json& item :
       json.contains("kernelList") ? json_list(json, "kernelList") : Json::array())
    metadata.functions.push_back(read_function(item));
  for (const Json& item :
       json.contains("parameters") ? json_list(json, "parameters") : Json::array()) {
    const bool is_new = item.is_null() || item.is_object();
    metadata.has_new_parameters = metadata.has_new_parameters || is_new;
    const bool is_cleaned =
        is_new ? item.is_object() : json_as<int64_t>(item, "each of \"parameters\"") != 0;
    metadata.parameters.push_back(is_cleaned ? std::optional(is_new ? fill_pattern(item) : 0)
                                             : std::nullopt);
  }
  return metadata;
}

}  // namespace kpack
