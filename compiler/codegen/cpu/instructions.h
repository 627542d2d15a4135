// What the emitters of single instructions share.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include "compiler/targets/target.h"

namespace kpack {

inline llvm::FixedVectorType* vector_of(llvm::IRBuilderBase& ir, unsigned lanes, unsigned bits) {
  return llvm::FixedVectorType::get(ir.getIntNTy(bits), lanes);
}

inline unsigned lanes_of(const llvm::Value* vector) {
  return llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements();
}

/// The inputs of a dot, repeated for each lane, as elements of `bits`.
inline llvm::Value* broadcast_inputs(llvm::IRBuilderBase& ir, const DotOperands& dot,
                                     unsigned bits) {
  const unsigned lanes = lanes_of(dot.sums);
  llvm::Value* group =
      ir.CreateAlignedLoad(ir.getIntNTy(dot.depth * bits), dot.inputs, llvm::Align(bits / 8));
  return ir.CreateBitCast(ir.CreateVectorSplat(lanes, group),
                          vector_of(ir, lanes * dot.depth, bits));
}

inline llvm::Value* load_weights(llvm::IRBuilderBase& ir, const DotOperands& dot) {
  const auto bits = static_cast<unsigned>(bits_of(dot.weight_type));
  return ir.CreateAlignedLoad(vector_of(ir, lanes_of(dot.sums) * dot.depth, bits), dot.weights,
                              llvm::Align(dot.depth));
}

}  // namespace kpack
