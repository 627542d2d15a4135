#pragma once

#include "compiler/ops/library.h"

namespace kpack {

/// The Fourier transform of each row of `signal`, divided by its length, which is a power of two.
/// It rounds as KISS FFT does in 16 bits. Both are int16, and the result is [row, bin, 2].
Tensor fixed_real_fourier(const Tensor& signal);

}  // namespace kpack
