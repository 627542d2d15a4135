#include "compiler/frontend/binding.h"

#include <algorithm>

namespace kpack {
namespace {

using Integers = std::vector<int64_t>;

TbeUse::Tiling read_tiling(const Json& json, const std::filesystem::path& folder) {
  if (!json.is_object()) throw Error("it must be an object, or \"runtime\"");
  TbeUse::Tiling tiling;
  if (json.contains("key"))
    tiling.key = json["key"].is_number_unsigned()
                     ? json["key"].get<uint64_t>()
                     : static_cast<uint64_t>(json_field<int64_t>(json, "key"));
  if (json.contains("block_dim")) tiling.block_dim = json_field<int64_t>(json, "block_dim");
  if (json.contains("workspace_sizes"))
    tiling.workspace_sizes = json_field<Integers>(json, "workspace_sizes");
  if (json.contains("data")) tiling.data = folder / json_field<std::string>(json, "data");
  return tiling;
}

PrebuiltKernel read_cpu_kernel(const Json& json) {
  PrebuiltKernel kernel;
  kernel.symbol = json_field<std::string>(json, "symbol");
  const auto block_dim = json_field<int64_t>(json, "block_dim", 1);
  if (block_dim < 1 || block_dim > UINT16_MAX)
    throw Error("\"block_dim\" must be from 1 to {}", UINT16_MAX);
  kernel.block_dim = static_cast<uint32_t>(block_dim);
  kernel.workspace_sizes = json_field<Integers>(json, "workspace_sizes", {});
  if (std::ranges::any_of(kernel.workspace_sizes, [](int64_t size) { return size < 0; }))
    throw Error("a workspace size is negative");
  return kernel;
}

}  // namespace

Binding read_binding(const Json& op, const std::filesystem::path& folder) {
  Binding binding;
  binding.json = op.dump();
  if (op.contains("stream")) {
    const auto stream = json_field<int64_t>(op, "stream");
    if (stream < 0 || stream >= max_streams)
      throw Error("\"stream\" must be from 0 to {}, but it is {}", max_streams - 1, stream);
    binding.stream = stream;
  }
  if (op.contains("tbe")) binding.tbe = folder / json_field<std::string>(op, "tbe");
  binding.tbe_use.tiled_at_run_time = op.contains("tiling") && op["tiling"] == "runtime";
  if (op.contains("tiling") && !binding.tbe_use.tiled_at_run_time)
    binding.tbe_use.tiling = within("tiling", [&] { return read_tiling(op["tiling"], folder); });
  if (op.contains("parameter_order")) {
    const auto order = json_field<std::string>(op, "parameter_order");
    if (order != "outputs_first" && order != "workspaces_first")
      throw Error("\"parameter_order\" must be \"outputs_first\" or \"workspaces_first\"");
    binding.tbe_use.parameter_order =
        order == "outputs_first" ? TbeUse::Order::outputs_first : TbeUse::Order::workspaces_first;
  }
  if (!op.contains("cpu")) return binding;
  within("cpu", [&] {
    binding.cpu_object = folder / json_field<std::string>(op["cpu"], "object");
    binding.cpu_kernel = read_cpu_kernel(op["cpu"]);
  });
  return binding;
}

}  // namespace kpack
