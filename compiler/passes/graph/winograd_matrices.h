#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// Gives `outputs` results of a filter of `taps` in `outputs + taps - 1` multiplications:
/// y = output * [(weight * w) . (input * x)] / divisor. There may be at most 8 of those points, or
/// 6 if `type` is an integer.
struct WinogradMatrices {
  WinogradMatrices(int64_t outputs, int64_t taps, DType type);

  Tensor input;         ///< [points, points]
  Tensor weight;        ///< [points, taps]
  Tensor output;        ///< [outputs, points]
  int64_t divisor = 1;  ///< For floats it is part of `weight`.
};

}  // namespace kpack
