#include "compiler/ops/ort/standard.h"

#include "compiler/frontend/onnx.h"

namespace kpack {

Tensors apply_standard(const Call& op, const std::string& type, const Tensors& inputs,
                       const Attributes& attributes) {
  const OpDefinition* definition = OpTable::builtin().find(Dialect::onnx, type);
  if (definition == nullptr) throw Error("{} is not supported", type);
  Node node;
  node.opset = newest_opset;
  node.inputs.resize(inputs.size());
  node.attributes = attributes;
  return within(type, [&] {
    definition->check(inputs);
    return definition->lower(Call(node, inputs, op.surroundings()));
  });
}

Tensor plus_bias(const Tensor& x, const Tensor& bias) {
  return bias ? zip(Op::add, x, broadcast_to(bias, x.shape())) : x;
}

Tensor dequantized_product(const Call& op, const Tensors& a, const Tensors& b) {
  const Tensor sums = apply_standard(op, "MatMulInteger", {a[0], b[0], a[2], b[2]})[0];
  const Tensor scale = zip(Op::multiply, convert(DType::float32, a[1]), b[1]);
  return zip(Op::multiply, convert(DType::float32, sums),
             scale.size() == 1 ? reshape(scale, {}) : scale);
}

}  // namespace kpack
