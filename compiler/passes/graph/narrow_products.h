#pragma once

#include "compiler/ir/tensor.h"
#include "compiler/targets/target.h"

namespace kpack {

/// Rewrites each sum of products of quantised inputs and weights as a sum of plain narrow integers,
/// in the types that the target multiplies best. Scales move out of the sum, and zero points into
/// its bias. TFLite's layers, ONNX's QLinear ops and float ops behind DequantizeLinear all end
/// here.
Graph narrow_products(Graph graph, const Target& target);

}  // namespace kpack
