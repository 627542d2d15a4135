#pragma once

#include "compiler/frontend/model.h"
#include "compiler/ir/tensor.h"
#include "schema/pack_generated.h"

namespace kpack {

/// What a name of the graph was lowered to, or no tensor if nothing needed it.
using ValueLookup = std::function<Tensor(const std::string&)>;

/// The scale and zero point of a graph's input or output, which an application needs to turn real
/// values into its integers and back. TFLite declares them. In ONNX they are operands of the op
/// that makes the tensor or of those that read it, perhaps beyond ops that only move values.
/// Null if there are none, if only a run can tell them, or if the readers disagree.
std::shared_ptr<const schema::QuantizationT> edge_quantization(const ModelGraph& graph,
                                                               const std::string& name,
                                                               const ValueLookup& value_of);

}  // namespace kpack
