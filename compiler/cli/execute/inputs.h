#pragma once

#include <map>
#include <string>

#include "compiler/ir/array.h"
#include "kpack/kpack.h"

namespace kpack::cli {

/// Values for symbolic dims, by name.
using DimValues = std::map<std::string, int64_t>;

/// Reads `[NAME=]FILE` arguments, and checks their dtypes. An unnamed `.npz` file gives the inputs
/// that its arrays are named after, and any other unnamed file the first input that is left.
///
/// An input that is left out is an error, or made up if `invents`. Each of its symbolic dims is
/// then as `dims` says, or as in an input that was given, or else at the upper end of its range.
std::vector<Array> read_inputs(const kpack_context* context,
                               const std::vector<std::string>& arguments, bool invents,
                               const DimValues& dims);

}  // namespace kpack::cli
