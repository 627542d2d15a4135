#include "kpack/kernel_mod.hpp"

#include "runtime/cpp/from_core.h"

namespace kpack::runtime {
namespace {

std::vector<size_t> sizes_of(const std::vector<TensorInfo>& tensors) {
  std::vector<size_t> sizes;
  sizes.reserve(tensors.size());
  for (const TensorInfo& tensor : tensors) sizes.push_back(tensor.bytes);
  return sizes;
}

}  // namespace

KernelMod::KernelMod(std::shared_ptr<const ShapeInferenceEngine> shapes, size_t kernel)
    : shapes_(std::move(shapes)),
      index_(static_cast<uint32_t>(kernel)),
      info_(shapes_->kernel(kernel)) {}

KernelMod::KernelMod(Pack pack, const std::string& entry, size_t kernel, const std::string& soc)
    : KernelMod(std::make_shared<const ShapeInferenceEngine>(std::move(pack), entry, soc), kernel) {
}

std::vector<size_t> KernelMod::input_sizes() const { return sizes_of(info_.inputs); }
std::vector<size_t> KernelMod::output_sizes() const { return sizes_of(info_.outputs); }
std::vector<size_t> KernelMod::workspace_sizes() const { return sizes_of(info_.workspaces); }

TaskList KernelMod::gen_task(const Buffers& inputs, const Buffers& workspaces,
                             const Buffers& outputs, uint32_t stream_id) const {
  TaskList list{{}, {shapes_}};
  std::vector<kpack_buffer> arguments;
  const auto add = [&](const Buffers& buffers, const std::vector<TensorInfo>& expected,
                       const std::string& role) {
    if (buffers.size() != expected.size()) {
      throw Error(KPACK_INVALID_ARGUMENT, "the kernel takes " + std::to_string(expected.size()) +
                                              ' ' + role + ", but got " +
                                              std::to_string(buffers.size()));
    }
    for (const Buffer& buffer : buffers) {
      arguments.push_back({buffer.data, buffer.size});
      list.owners.push_back(buffer.owner);
    }
  };
  add(inputs, info_.inputs, "inputs");
  add(outputs, info_.outputs, "outputs");
  add(workspaces, info_.workspaces, "workspaces");

  size_t bytes = kpack_generate_kernel_size(shapes_->context(), index_);
  list.words.resize(bytes / sizeof(uint64_t));
  call(kpack_generate_kernel, shapes_->context(), index_, arguments.data(),
       static_cast<uint32_t>(arguments.size()), stream_id, list.words.data(), bytes, &bytes);
  return list;
}

void KernelMod::launch(const Buffers& inputs, const Buffers& workspaces, const Buffers& outputs,
                       Stream& stream) const {
  const std::string soc = shapes_->context()->variant.string(core::VariantField::soc);
  if (soc != stream.device()->soc()) {
    throw Error(KPACK_UNSUPPORTED_TARGET, std::string("the kernel is built for ") +
                                              shapes_->variant().target +
                                              ", which the stream's device cannot run");
  }
  stream.enqueue(gen_task(inputs, workspaces, outputs, 0));
}

std::vector<size_t> KernelMod::gen_parameters() const {
  const core::Table kernel = shapes_->context()->kernel(index_);
  const auto listed =
      kernel.table(core::KernelField::tbe).vector<uint8_t>(core::TbeField::parameters);
  if (info_.kind == KPACK_KERNEL_TBE) return {listed.begin(), listed.end()};
  std::vector<size_t> flags(kernel.count(core::KernelField::arguments));
  for (const core::Clean& clean : kernel.vector<core::Clean>(core::KernelField::cleans))
    flags[clean.argument] = 1;
  return flags;
}

}  // namespace kpack::runtime
