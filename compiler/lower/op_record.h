#pragma once

#include "compiler/ops/call.h"
#include "schema/pack_generated.h"

namespace kpack {

/// An op as the pack records it, for `SingleOp` to match and for an external kernel to read.
std::shared_ptr<const schema::OpT> record_op(const Node& node, const Call& call,
                                             const Tensors& outputs);

}  // namespace kpack
