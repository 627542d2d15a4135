#include "runtime/cpp/external_kernels.h"

#include <set>
#include <utility>

#include "runtime/cpp/from_core.h"

namespace kpack::runtime {

ExternalKernels::ExternalKernels(kpack_context* context, uint32_t kernel_count,
                                 const KernelRegistry& registry)
    : context_(context) {
  std::set<std::string> missing;
  for (uint32_t i = 0; i < kernel_count; ++i) {
    if (context->kernel(i).get<uint8_t>(core::KernelField::kind) != KPACK_KERNEL_EXTERNAL) continue;
    const KernelInfo info = kernel_info(context, i, KPACK_ACTUAL, false);
    std::vector<kpack_dtype> dtypes;
    std::string signature;
    for (const TensorInfo& input : info.inputs) {
      dtypes.push_back(input.dtype);
      signature += (signature.empty() ? "" : ", ") + dtype_name(input.dtype);
    }
    const auto factory = registry.factories_.find({info.op, dtypes});
    if (factory == registry.factories_.end()) {
      missing.insert(info.op + '(' + signature + ')');
      continue;
    }
    Kernel& kernel = *(kernels_[i] = factory->second());
    kernel.name_ = info.name;
    kernel.type_ = info.op;
    kernel.attributes_ = attributes_of(context->kernel(i).table(core::KernelField::op));
    kernel.context_ = context;
    table_.push_back({
        kernel.type_.c_str(),
        nullptr,
        0,
        this,
        [](void* self, const kpack_context*, uint32_t k) {
          return static_cast<ExternalKernels*>(self)->invoke(k, &Kernel::prepare, nullptr);
        },
        [](void* self, const kpack_context*, uint32_t k) {
          return static_cast<ExternalKernels*>(self)->invoke(k, &Kernel::resize, nullptr);
        },
        [](void* self, const kpack_launch_task* launch) {
          return static_cast<ExternalKernels*>(self)->invoke(launch->kernel, &Kernel::execute,
                                                             kpack_launch_addresses(launch));
        },
    });
  }
  std::string message = "no kernel is registered for these external ops:";
  for (const std::string& op : missing) message += ' ' + op;
  if (!missing.empty()) throw Error(KPACK_NOT_FOUND, message);
  unwrapping([&] {
    call(kpack_bind_externals, context, table_.data(), static_cast<uint32_t>(table_.size()));
  });
}

int32_t ExternalKernels::invoke(uint32_t index, void (Kernel::*hook)(),
                                void* const* addresses) noexcept {
  try {
    Kernel& kernel = *kernels_.at(index);
    const KernelInfo info = kernel_info(context_, index, KPACK_ACTUAL, false);
    const auto tensors = [&](const std::vector<TensorInfo>& infos) {
      std::vector<Tensor> list;
      list.reserve(infos.size());
      for (const TensorInfo& each : infos)
        list.push_back({each, addresses != nullptr ? *addresses++ : nullptr});
      return list;
    };
    kernel.set_inputs(tensors(info.inputs));
    kernel.set_outputs(tensors(info.outputs));
    (kernel.*hook)();
    return 0;
  } catch (...) {
    const std::scoped_lock lock(mutex_);
    thrown_ = std::current_exception();
    return 1;
  }
}

std::exception_ptr ExternalKernels::take_exception() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(thrown_, nullptr);
}

}  // namespace kpack::runtime
