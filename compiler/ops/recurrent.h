#pragma once

#include "compiler/ops/library.h"

namespace kpack {

/// `x` times one direction's matrix of input 1 (W) or 2 (R), which is stored [direction, in, out].
using Projection = std::function<Tensor(const Tensor& x, size_t input, int64_t direction)>;

/// ONNX's LSTM, for an op that does its products in a way of its own.
Tensors lstm(const Call& op, const Projection& projection);

}  // namespace kpack
