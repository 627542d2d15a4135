#include <algorithm>

#include "runtime/cpp/from_core.h"

namespace kpack::runtime {
namespace {

uint32_t narrow(size_t index) { return static_cast<uint32_t>(std::min<size_t>(index, UINT32_MAX)); }

TensorInfo describe(const kpack_context* context, kpack_role role, size_t index,
                    kpack_sizing sizing) {
  kpack_tensor_info info = {};
  call(kpack_tensor, context, role, narrow(index), sizing, &info);
  return tensor_info(info);
}

Quantization quantization_of(const kpack_context* context, kpack_role role, size_t index) {
  kpack_quantization found = {};
  call(kpack_tensor_quantization, context, role, narrow(index), &found);
  return {{found.scales, found.scales + found.count},
          {found.zero_points, found.zero_points + found.count},
          found.axis};
}

}  // namespace

ShapeInferenceEngine::ShapeInferenceEngine(Pack pack, const std::string& entry,
                                           const std::string& soc)
    : pack_(std::move(pack)) {
  const char* name = entry.empty() ? nullptr : entry.c_str();
  call(kpack_select_ascend, kpack_module_pack(pack_.module()), name, soc.c_str(), kpack_host_cpu(),
       &stored_);
  call(kpack_module_map, pack_.module(), &stored_);
  kpack_select_resizable(name, &stored_, &resizable_, nullptr);
  memory_.resize(std::max(stored_.context_size, resizable_.context_size) / sizeof(uint64_t) + 1);
  use(stored_);
}

void ShapeInferenceEngine::use(const kpack_variant& variant) {
  if (variant.record == variant_.record) return;
  variant_ = variant;
  call(kpack_context_init, &variant_, memory_.data(), variant_.context_size, &context_);
}

void ShapeInferenceEngine::resize(const std::vector<Shape>& inputs) {
  std::vector<kpack_shape> shapes;
  for (const Shape& input : inputs) {
    // The core refuses a rank past its limit before it reads a dim.
    shapes.push_back({narrow(input.size()), {}});
    std::copy_n(input.begin(), std::min<size_t>(input.size(), KPACK_MAX_RANK), shapes.back().dims);
  }
  if (resizable_.record != nullptr && shapes.size() == variant_.input_count) {
    // A context of its own tries the stored shapes, so that this one keeps its buffers.
    std::vector<uint64_t> memory(memory_.size());
    kpack_context* trial = nullptr;
    call(kpack_context_init, &stored_, memory.data(), stored_.context_size, &trial);
    const bool fits = kpack_resize(trial, shapes.data(), stored_.input_count, nullptr) == KPACK_OK;
    use(fits ? stored_ : resizable_);
  }
  call(kpack_resize, context_, shapes.data(), narrow(shapes.size()));
}

TensorInfo ShapeInferenceEngine::input(size_t index, kpack_sizing sizing) const {
  return describe(context_, KPACK_INPUT, index, sizing);
}

TensorInfo ShapeInferenceEngine::output(size_t index, kpack_sizing sizing) const {
  return describe(context_, KPACK_OUTPUT, index, sizing);
}

Quantization ShapeInferenceEngine::input_quantization(size_t index) const {
  return quantization_of(context_, KPACK_INPUT, index);
}

Quantization ShapeInferenceEngine::output_quantization(size_t index) const {
  return quantization_of(context_, KPACK_OUTPUT, index);
}

KernelInfo ShapeInferenceEngine::kernel(size_t index, kpack_sizing sizing) const {
  return kernel_info(context_, narrow(index), sizing);
}

size_t ShapeInferenceEngine::arena_size(kpack_sizing sizing) const {
  int64_t bytes = 0;
  call(kpack_arena_size, context_, sizing, &bytes);
  return static_cast<size_t>(bytes);
}

}  // namespace kpack::runtime
