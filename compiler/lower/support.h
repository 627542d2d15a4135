#pragma once

#include "compiler/lower/lower_model.h"

namespace kpack {

/// The definition from a .kop file that a node stands for, or null. One may stand in for an op of
/// Ascend's or a custom one, but not for a standard ONNX or TFLite op.
const kop::Definition* find_users_op(const Node& node, const Placement& placement);

/// Throws one Error that lists every op and every attribute that kpack does not implement.
void check_support(const std::vector<Model>& models, const Placement& placement);

}  // namespace kpack
