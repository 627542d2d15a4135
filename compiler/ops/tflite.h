// What TFLite's ops share. A tensor's scale and zero point come from its declaration.
#pragma once

#include "compiler/ops/fixed_point.h"
#include "compiler/ops/library.h"

namespace kpack {

/// real = scale * (stored - zero)
struct Affine {
  /// These throw an Error if the tensor is not quantised.
  static Affine of_input(const Call& op, size_t input);
  static Affine of_output(const Call& op);

  /// The int32 that `scale` multiplies.
  Expr centred(const Expr& stored) const { return cast(DType::int32, stored) - zero; }

  double scale;
  int64_t zero;
};

DType output_dtype(const Call& op);

/// Applies the op's fused activation or `activation`. A quantised value comes in centred, and goes
/// out as it is stored.
Expr activated(const Call& op, const Expr& value, std::optional<int64_t> activation = std::nullopt);

/// To the nearest, with ties away from zero.
inline Expr round_away(const Expr& x) {
  return copysign(floor(abs(x)) + cast(x.dtype(), abs(x) - floor(abs(x)) >= 0.5), x);
}

}  // namespace kpack
