#include "compiler/lower/foreign.h"

#include "compiler/frontend/ascend_names.h"
#include "compiler/ir/print.h"
#include "compiler/lower/op_record.h"
#include "compiler/lower/support.h"
#include "compiler/targets/ascend.h"
#include "packer/ascend/atc.h"
#include "packer/ascend/tbe_metadata.h"

namespace kpack {
namespace {

/// Whether its kernel is a TBE binary: its own, or one from atc. If the chip leaves no other way,
/// it has to be.
bool needs_tbe(const Node& node, const Placement& placement) {
  if (placement.accelerator == nullptr) return false;
  if (!node.binding.tbe.empty()) return true;
  const bool has_back_end = placement.accelerator->core.has_value();
  if (has_back_end && find_users_op(node, placement) != nullptr) return false;
  return (node.dialect == Dialect::ascend && find_atc()) ||
         (!placement.allows_fallback && !has_back_end);
}

PrebuiltKernel tbe_kernel(const Node& node, const TbePlatform& platform, FileLog& files) {
  TbeUse use = node.binding.tbe_use;
  for (const std::string& input : node.inputs) use.inputs.push_back(!input.empty());
  use.output_count = node.outputs.size();
  use.platform = platform;
  if (!node.binding.tbe.empty()) return import_tbe(node.binding.tbe, use, files);

  const std::string ways_out = fmt::format(
      "kpack makes AI Core code itself for the chips from Ascend910B1 on, but not for {};\n  pass "
      "--allow-fallback to run it on the CPU",
      platform.soc);
  if (node.dialect != Dialect::ascend)
    throw Error("only an op of a JSON file can have a TBE kernel\n  {}", ways_out);
  const auto atc = find_atc();
  if (!atc) {
    throw Error(
        "it has no TBE kernel, and atc is not on the PATH\n  install the CANN toolkit, or name a "
        "prebuilt kernel's metadata with the \"tbe\" key\n  {}",
        ways_out);
  }
  const ScratchFolder folder;
  FileLog temporary;
  if (use.tiling && !use.tiling->data.empty()) files.push_back(use.tiling->data);
  return import_tbe(run_atc(*atc, node.binding.json, platform.soc, folder), use, temporary);
}

/// Whether a kernel's name for a type, which kpack may not have, means `dtype`. A bool is one byte,
/// and the vendor's tools often build for it as int8.
bool is_type(const std::string& name, DType dtype) try {
  return ascend_dtype(name) == dtype || (name == "int8" && dtype == DType::boolean);
} catch (const Error&) {
  return false;
}

/// Holds an op's tensors to what its kernel's "supportInfo" says that it was built for.
void check_supported(const Tensors& tensors, const std::vector<TbeMetadata::Tensor>& supported,
                     std::string_view role) {
  constexpr std::string_view way_out = "name a kernel that is built for this op's tensors";
  for (size_t i = 0; i < std::min(tensors.size(), supported.size()); ++i) {
    if (!tensors[i]) continue;
    const auto& [dtype, dims] = supported[i];
    if (!dtype.empty() && !is_type(dtype, tensors[i].dtype())) {
      throw Error("{} {} is {}, but the kernel's supportInfo says {}\n  {}", role, i,
                  name_of(tensors[i].dtype()), dtype, way_out);
    }
    if (!dims) continue;
    const Shape shape(dims->begin(), dims->end());
    if (volume(shape) != tensors[i].size()) {
      throw Error("{} {} has the shape {}, but the kernel's supportInfo says {}\n  {}", role, i,
                  to_string(tensors[i].shape()), to_string(shape), way_out);
    }
  }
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
         (node.dialect != Dialect::function && needs_tbe(node, placement));
}

Tensors lower_foreign(const Node& node, const Call& call, const Tensors& inferred,
                      const Placement& placement, FileLog& files) {
  PrebuiltKernel kernel;
  if (placement.externals.contains(node.type)) {
    kernel.kind = schema::KernelKind::external;
  } else if (needs_tbe(node, placement)) {
    kernel = tbe_kernel(node, placement.accelerator->platform, files);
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
  if (foreign.kernel->kind == schema::KernelKind::tbe) {
    const TbeMetadata metadata = parse_tbe_metadata(foreign.kernel->tbe.metadata);
    check_supported(call.inputs(), metadata.inputs, "input");
    check_supported(foreign.outputs, metadata.outputs, "output");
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
