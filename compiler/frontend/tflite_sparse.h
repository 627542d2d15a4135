#pragma once

#include "compiler/frontend/tflite_table.h"
#include "compiler/ir/array.h"

namespace kpack::tflite {

/// A sparse tensor with its zeros filled in. `pattern` is its SparsityParameters, and `data` holds
/// the values that are stored.
Array densify(const Table& pattern, DType dtype, const std::vector<int64_t>& shape, Bytes data);

}  // namespace kpack::tflite
