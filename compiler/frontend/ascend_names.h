// The names and numbers that Ascend's tools give to element types and layouts.
#pragma once

#include <string>

#include "compiler/ir/dtype.h"

namespace kpack {

/// Takes "float16" or "DT_FLOAT16", in any letter case. Throws an Error for any other type.
DType ascend_dtype(const std::string& name);
DType ascend_dtype(int64_t code);
int64_t ascend_code(DType dtype);

/// The layout's name in upper case. Throws an Error if kpack does not know it.
std::string ascend_format(const std::string& name);
int64_t ascend_format_code(const std::string& format);

}  // namespace kpack
