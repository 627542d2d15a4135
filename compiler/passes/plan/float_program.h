#pragma once

#include "compiler/passes/plan/dim_program.h"

namespace kpack {

/// The whole part of a derived dim's float32 formula. The dim program has only integers, so that no
/// firmware needs floats for its shapes, and yet every step rounds as IEEE 754 says.
DimProgram::Value truncated_float(const Expr& formula, DimProgram& program);

}  // namespace kpack
