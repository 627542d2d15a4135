#include "compiler/lower/foreign.h"

#include "compiler/lower/op_record.h"
#include "packer/ascend/atc.h"

namespace kpack {
namespace {

bool goes_to_ascend(const Node& node, const Placement& placement) {
  if (placement.soc.empty()) return false;
  return !node.binding.tbe.empty() || !placement.allows_fallback ||
         (node.dialect == Dialect::ascend && find_atc());
}

PrebuiltKernel tbe_kernel(const Node& node, const std::string& soc, FileLog& files) {
  TbeUse use = node.binding.tbe_use;
  for (const std::string& input : node.inputs) use.inputs.push_back(!input.empty());
  use.output_count = node.outputs.size();
  if (!node.binding.tbe.empty()) return import_tbe(node.binding.tbe, use, files);

  constexpr std::string_view fallback = "pass --allow-fallback to run it on the CPU";
  if (node.dialect != Dialect::ascend)
    throw Error("only an op of a JSON file can have a TBE kernel; {}", fallback);
  const auto atc = find_atc();
  if (!atc) {
    throw Error(
        "it has no TBE kernel, and atc is not on the PATH\n  install the CANN toolkit, name a "
        "prebuilt kernel's metadata with the \"tbe\" key,\n  or {}",
        fallback);
  }
  const ScratchFolder folder;
  FileLog temporary;
  if (use.tiling && !use.tiling->data.empty()) files.push_back(use.tiling->data);
  return import_tbe(run_atc(*atc, node.binding.json, soc, folder), use, temporary);
}

/// A dim that the file leaves open follows the first input that has such a dim at that axis.
Tensor declared_output(const Call& call, size_t output) {
  const TensorSpec* spec = call.output_spec(output);
  if (spec == nullptr || !spec->shape || spec->dtype == DType::none)
    throw Error("the file must declare the type and shape of output {}", output);
  Shape shape;
  for (const DimSpec& dim : *spec->shape) {
    const auto axis = std::ssize(shape);
    std::optional<Dim> value =
        dim.is_fixed() || !dim.name.empty() ? call.declared_bound(output, axis) : std::nullopt;
    for (const Tensor& input : call.inputs()) {
      if (!value && input && input.shape().size() == spec->shape->size()) value = input.dim(axis);
    }
    if (!value && !dim.high) throw Error("nothing tells dim {} of output {}", axis, output);
    shape.push_back(value ? *value : *dim.high);
  }
  return placeholder(spec->dtype, shape);
}

}  // namespace

bool is_foreign(const Node& node, const Placement& placement) {
  return placement.externals.contains(node.type) || !node.binding.cpu_object.empty() ||
         (node.dialect != Dialect::function && goes_to_ascend(node, placement));
}

Tensors lower_foreign(const Node& node, const Call& call, const Tensors& inferred,
                      const Placement& placement, FileLog& files) {
  PrebuiltKernel kernel;
  if (placement.externals.contains(node.type)) {
    kernel.kind = schema::KernelKind::external;
  } else if (goes_to_ascend(node, placement)) {
    kernel = tbe_kernel(node, placement.soc, files);
  } else {
    kernel = node.binding.cpu_kernel;
    kernel.binary = read_file(files.emplace_back(node.binding.cpu_object));
  }

  Foreign foreign{std::make_shared<const PrebuiltKernel>(std::move(kernel)), {}, {}};
  for (size_t i = 0; i < call.output_count(); ++i) {
    foreign.outputs.push_back(i < inferred.size()
                                  ? placeholder(inferred[i].dtype(), inferred[i].shape())
                                  : declared_output(call, i));
  }
  foreign.op = record_op(node, call, foreign.outputs);
  Tensors operands = call.inputs();
  std::erase(operands, Tensor());
  const Tensor launch = make_tensor(DType::none, {}, foreign, operands);
  Tensors results;
  for (const Tensor& output : foreign.outputs)
    results.push_back(
        make_tensor(output.dtype(), output.shape(), Result{results.size()}, {launch}));
  return results;
}

}  // namespace kpack
