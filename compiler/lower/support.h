#pragma once

#include "compiler/lower/lower_model.h"
#include "compiler/ops/call.h"

namespace kpack {

/// The definition from a .kop file that a node stands for, or null. One may stand in for an op of
/// Ascend's or a custom one, but not for a standard ONNX or TFLite op.
const kop::Definition* find_users_op(const Node& node, const Placement& placement);

/// Throws one Error that lists every op and every attribute that kpack does not implement.
void check_support(const std::vector<Model>& models, const Placement& placement);

/// Throws an Error if an integer of fewer than 8 bits goes to an op that would take it for a byte.
void check_narrow_inputs(const Node& node, const Call& call, const Placement& placement);

}  // namespace kpack
