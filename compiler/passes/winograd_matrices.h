#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// Gives `outputs` results of a filter of `taps` in `outputs + taps - 1` multiplications:
/// y = output * [(weight * w) . (input * x)]. There may be at most 8 of those points.
struct WinogradMatrices {
  WinogradMatrices(int64_t outputs, int64_t taps);

  Tensor input;   ///< [points, points]
  Tensor weight;  ///< [points, taps]
  Tensor output;  ///< [outputs, points]
};

}  // namespace kpack
