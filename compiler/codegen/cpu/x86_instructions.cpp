#include <llvm/IR/IntrinsicsX86.h>

#include "compiler/codegen/cpu/instructions.h"

namespace kpack {

using llvm::IRBuilderBase;
using llvm::Value;
namespace Intrinsic = llvm::Intrinsic;

/// VPMADDWD on widened operands. VPMADDUBSW would take bytes, but it saturates.
Value* pairs_dot(IRBuilderBase& ir, const DotOperands& dot) {
  const unsigned lanes = lanes_of(dot.sums);
  const Intrinsic::ID id = lanes == 4   ? Intrinsic::x86_sse2_pmadd_wd
                           : lanes == 8 ? Intrinsic::x86_avx2_pmadd_wd
                                        : Intrinsic::x86_avx512_pmaddw_d_512;
  Value* inputs = broadcast_inputs(ir, dot, 16);
  Value* weights = ir.CreateSExt(load_weights(ir, dot), inputs->getType());
  return ir.CreateAdd(ir.CreateIntrinsic(id, {}, {inputs, weights}), dot.sums);
}

/// VPDPBUSD. LLVM's versions differ on the types of its operands.
Value* vnni_dot(IRBuilderBase& ir, const DotOperands& dot) {
  const Intrinsic::ID id = lanes_of(dot.sums) == 8 ? Intrinsic::x86_avx512_vpdpbusd_256
                                                   : Intrinsic::x86_avx512_vpdpbusd_512;
  llvm::Type* bytes = Intrinsic::getType(ir.getContext(), id)->getParamType(1);
  return ir.CreateIntrinsic(id, {},
                            {dot.sums, ir.CreateBitCast(broadcast_inputs(ir, dot, 8), bytes),
                             ir.CreateBitCast(load_weights(ir, dot), bytes)});
}

/// VPMULDQ multiplies the even lanes, so the odd ones take a second turn in their place.
Value* x86_fixed_point(IRBuilderBase& ir, Op op, Value* a, Value* b) {
  if (op != Op::multiply_fraction || !a->getType()->isVectorTy()) return nullptr;
  const unsigned lanes = lanes_of(a);
  llvm::Type* pairs = vector_of(ir, lanes / 2, 64);
  const auto product = [&](bool odd) {
    const auto wide = [&](Value* x) {
      x = ir.CreateBitCast(x, pairs);
      return ir.CreateAShr(odd ? x : ir.CreateShl(x, 32), 32);
    };
    Value* exact =
        ir.CreateAdd(ir.CreateMul(wide(a), wide(b)), llvm::ConstantInt::get(pairs, 1 << 30));
    return ir.CreateBitCast(odd ? ir.CreateShl(exact, 1) : ir.CreateLShr(exact, 31), a->getType());
  };
  llvm::SmallVector<int> blend;
  for (unsigned i = 0; i < lanes; ++i) blend.push_back(static_cast<int>(i % 2 * lanes + i));
  return ir.CreateShuffleVector(product(false), product(true), blend);
}

}  // namespace kpack
