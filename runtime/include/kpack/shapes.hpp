#pragma once

#include "kpack/pack.hpp"

namespace kpack::runtime {

/// What one kernel takes. A kernel is a node of the graph, or several fused.
struct KernelInfo {
  std::string name;
  kpack_kernel_kind kind;
  std::string op;
  int64_t block_dim;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  std::vector<TensorInfo> workspaces;
};

/// What the integers of a tensor stand for: real = scale * (integer - zero point). The lists are
/// empty if it is not quantised. They have one item for all of it, or one for each along `axis`.
struct Quantization {
  std::vector<float> scales;
  std::vector<int32_t> zero_points;
  size_t axis = 0;
};

/// Infers every shape and size of an entry from the shapes of its inputs, compiling nothing.
/// A query throws an Error with KPACK_SIZE_UNKNOWN if its `sizing` has no answer yet.
class ShapeInferenceEngine {
 public:
  /// An empty `entry` means the only one. With a `soc`, it is the variant for that Ascend device.
  explicit ShapeInferenceEngine(Pack pack, const std::string& entry = {},
                                const std::string& soc = {});
  ShapeInferenceEngine(const ShapeInferenceEngine&) = delete;
  ShapeInferenceEngine& operator=(const ShapeInferenceEngine&) = delete;

  /// If the entry has a resizable variant, this moves to it for all but the stored shapes, and back
  /// for those. The kernels are then that variant's, and the buffers must be bound again.
  void resize(const std::vector<Shape>& inputs);

  TensorInfo input(size_t index, kpack_sizing sizing = KPACK_ACTUAL) const;
  TensorInfo output(size_t index, kpack_sizing sizing = KPACK_ACTUAL) const;
  Quantization input_quantization(size_t index) const;
  Quantization output_quantization(size_t index) const;
  KernelInfo kernel(size_t index, kpack_sizing sizing = KPACK_ACTUAL) const;
  size_t arena_size(kpack_sizing sizing = KPACK_ACTUAL) const;

  const kpack_variant& variant() const { return variant_; }
  /// For the C API.
  kpack_context* context() const { return context_; }

 private:
  void use(const kpack_variant& variant);

  Pack pack_;
  kpack_variant variant_ = {};
  kpack_variant stored_ = {};
  kpack_variant resizable_ = {};  ///< Its `record` is null if there is none.
  std::vector<uint64_t> memory_;
  kpack_context* context_ = nullptr;
};

}  // namespace kpack::runtime
