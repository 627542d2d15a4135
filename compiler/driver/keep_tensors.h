#pragma once

#include "compiler/frontend/model.h"

namespace kpack {

/// Makes each named tensor a further output of every model that has it, unless it is an output
/// already. ENTRY:NAME applies to one model, unless some tensor has that whole name. Throws an
/// Error for a name that matches nothing.
void keep_tensors(std::vector<Model>& models, const std::vector<std::string>& names);

}  // namespace kpack
