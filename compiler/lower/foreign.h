// Ops whose kernel kpack does not generate.
#pragma once

#include "compiler/lower/lower_model.h"
#include "compiler/ops/call.h"

namespace kpack {

/// Whether a node is left to a TBE binary, to the user's object or to the application.
bool is_foreign(const Node& node, const Placement& placement);

/// `inferred` is what a built-in op of the same name would give, if there is one; otherwise the
/// outputs are as the file declares them.
Tensors lower_foreign(const Node& node, const Call& call, const Tensors& inferred,
                      const Placement& placement, FileLog& files);

}  // namespace kpack
