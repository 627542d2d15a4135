// The ops that ONNX Runtime's optimiser, quantisers and model builder write are standard ops fused
// together. This folder takes them apart again, so that they compile as the model that they came
// from.
#pragma once

#include "compiler/ops/library.h"

namespace kpack {

using Attributes = std::map<std::string, Attribute>;

/// Applies the standard ONNX op `type` as a part of `op`. A null tensor is an absent input.
Tensors apply_standard(const Call& op, const std::string& type, const Tensors& inputs,
                       const Attributes& attributes = {});

/// `x + bias`, if there is a bias.
Tensor plus_bias(const Tensor& x, const Tensor& bias);

/// The product of two tensors of bytes as real numbers, in float32. Each is given as its values,
/// its scale and its zero point, which may be null. Those of `b` may be for each column.
Tensor dequantized_product(const Call& op, const Tensors& a, const Tensors& b);

/// Called with the fused ops.
void add_ort_other_ops(OpTable& table);

}  // namespace kpack
