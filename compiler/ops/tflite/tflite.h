// What TFLite's ops share. A tensor's scale and zero point come from its declaration.
#pragma once

#include "compiler/ops/library.h"
#include "compiler/ops/tflite/fixed_point.h"
#include "compiler/ops/window.h"

namespace kpack {

/// real = scale * (stored - zero)
struct Affine {
  /// These throw an Error unless the tensor has one scale.
  static Affine of_input(const Call& op, size_t input);
  static Affine of_output(const Call& op);

  /// The int32 that `scale` multiplies.
  Expr centred(const Expr& stored) const { return cast(DType::int32, stored) - zero; }

  double scale;
  int64_t zero;
};

enum FusedActivation : uint8_t { no_activation, relu, relu_1, relu_6, fused_tanh };

/// Whether input 0 is a byte or an int16, and so stands for a real number.
inline bool is_quantised(const Call& op) { return size_of(op[0].dtype()) <= 2; }
/// That of input 0 over that of the output.
inline double scale_ratio(const Call& op) {
  return Affine::of_input(op, 0).scale / Affine::of_output(op).scale;
}

DType output_dtype(const Call& op);
/// A dim of an output that an operand lists. If only a run can tell it and the declared dim is
/// fixed, this is that dim, and the run fails unless they agree.
Dim listed_dim(const Call& op, const Expr& item, size_t output, int64_t axis,
               const std::optional<Dim>& limit = std::nullopt);
/// All dims of output 0. One that is -1 takes what the others leave of `size`.
Shape listed_shape(const Call& op, const Exprs& listed, const Dim& size = 0);
/// The dims or paddings that an input lists. They may be computed from shapes, but not from values.
Shape listed_dims(const Call& op, size_t input);
/// An axis that is given as a constant input.
int64_t axis_input(const Call& op, size_t input, int64_t rank);

/// An input without its zero point, in int32.
Tensor centred(const Call& op, size_t input);
/// What stands for zero in the output.
Expr stored_zero(const Call& op);
/// For the ops whose results are in steps of their own, whatever the file says.
void require_output_scale(const Call& op, double scale, int64_t zero);
/// Throws an Error if the dim depends on values.
int64_t fixed_dim(const Dim& dim);

/// A function of a byte input, from its centred value to a stored one, as a table.
Tensor look_up(const Call& op, const std::function<Expr(const Expr&)>& function);

/// Applies the op's fused activation or `activation`. A quantised value comes in centred, and goes
/// out as it is stored.
Expr activated(const Call& op, const Expr& value, std::optional<int64_t> activation = std::nullopt);

/// To the nearest, with ties away from zero.
inline Expr round_away(const Expr& x) {
  return copysign(floor(abs(x)) + cast(x.dtype(), abs(x) - floor(abs(x)) >= 0.5), x);
}

struct Operand {
  /// Has null values if the input is absent.
  static Operand of_input(const Call& op, size_t input);

  Tensor values;
  Quantization quantization;
};

/// The gradient of the convolution `forward`, whose filter is input 1. `input` and `bias` are the
/// numbers of the other operands.
Tensor transposed_convolution(const Call& op, size_t input, size_t bias, const Window& forward);

/// Lowers a convolution or a fully connected layer as a part of another op, which so shares its
/// types, rounding and kernels. `dtype` and `quantization` are the result's.
Tensor apply_layer(const std::string& type, const std::vector<Operand>& operands, DType dtype,
                   const Quantization& quantization, const std::map<std::string, int64_t>& options);

/// Called with the ops that move elements.
void add_tflite_indexing_ops(OpTable& table);

}  // namespace kpack
