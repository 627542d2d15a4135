// TFLite Micro and LiteRT round a few integer ops differently. kpack follows TFLite Micro, unless
// the file has an op that only LiteRT can run.
#pragma once

#include "compiler/frontend/model.h"

namespace kpack {

/// The `opset` of a TFLite node that follows LiteRT. That of any other is 0.
inline constexpr int64_t litert_opset = 1;

bool is_only_in_litert(const std::string& builtin_op);

}  // namespace kpack
