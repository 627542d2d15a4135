// With an instruction that takes bytes to 32 bits, each dot is one of those. Without, the products
// of small codes are first added up in 16 bits, for as long as they cannot overflow, so that one
// widening serves many dots.
#include "compiler/codegen/cpu/word_dots.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

#include "compiler/codegen/cpu/instructions.h"
#include "compiler/ir/word_dot.h"

namespace kpack {
namespace {

using llvm::Value;
using Instruction = DotProduct::Instruction;
namespace Intrinsic = llvm::Intrinsic;

class WordDotEmitter {
 public:
  WordDotEmitter(llvm::IRBuilderBase& ir, const WordDots& dots, unsigned lanes)
      : ir_(ir), dots_(dots), lanes_(lanes) {}

  /// VPDPBUSD, whose operands have different types in different versions of LLVM.
  Value* with_vnni(Value* sums) const {
    const Intrinsic::ID id =
        for_width(Intrinsic::x86_avx512_vpdpbusd_128, Intrinsic::x86_avx512_vpdpbusd_256,
                  Intrinsic::x86_avx512_vpdpbusd_512);
    llvm::Type* bytes = Intrinsic::getType(ir_.getContext(), id)->getParamType(1);
    for (size_t i = 0; i < dots_.words.size(); ++i) {
      sums = ir_.CreateIntrinsic(
          id, {}, {sums, ir_.CreateBitCast(codes(i), bytes), ir_.CreateBitCast(inputs(i), bytes)});
    }
    return sums;
  }

  /// SDOT can take its inputs from any lane of a register, so one load serves four dots.
  Value* with_sdot(Value* sums) const {
    for (size_t i = 0; i < dots_.words.size(); ++i) {
      const size_t first = i / lanes_ * lanes_;
      const llvm::SmallVector<int> lane(lanes_, static_cast<int>(i - first));
      Value* shared = first + lanes_ <= dots_.words.size()
                          ? as_bytes(ir_.CreateShuffleVector(inputs_of(first, lanes_), lane))
                          : inputs(i);
      sums = ir_.CreateIntrinsic(sums->getType(), Intrinsic::aarch64_neon_sdot,
                                 {sums, codes(i), shared});
    }
    return sums;
  }

  /// SMMLA multiplies two rows of eight inputs by two columns of eight codes. The eight are those
  /// of every other dot, since 4-bit codes then lie at one place in their words.
  std::array<Value*, 2> with_smmla(const WordDotEmitter& lower) const {
    const auto mix = [&](Value* a, Value* b, llvm::ArrayRef<int> lanes) {
      return ir_.CreateShuffleVector(a, b, lanes);
    };
    const auto regroup = [&](Value* a, Value* b) {
      return std::array{mix(a, b, {0, 1, 4, 5}), mix(a, b, {2, 3, 6, 7})};
    };
    auto [left, right] = regroup(dots_.sums, lower.dots_.sums);
    for (size_t first = 0; first < dots_.words.size(); first += dots_per_matrix) {
      for (const int i : {0, 1}) {
        Value* rows = as_bytes(mix(inputs_of(first, lanes_), lower.inputs_of(first, lanes_),
                                   {i, i + 2, i + 4, i + 6}));
        const auto add = [&](Value* sums, llvm::ArrayRef<int> columns) {
          Value* pairs = as_bytes(mix(dots_.words[first + i], dots_.words[first + i + 2], columns));
          return ir_.CreateIntrinsic(sums->getType(), Intrinsic::aarch64_neon_smmla,
                                     {sums, rows, pairs});
        };
        left = add(left, {0, 4, 1, 5});
        right = add(right, {2, 6, 3, 7});
      }
    }
    return regroup(left, right);
  }

  /// VPMADDUBSW adds pairs of products, and VPMADDWD pairs of those.
  Value* with_pairs(Value* sums) const {
    const Intrinsic::ID bytes =
        for_width(Intrinsic::x86_ssse3_pmadd_ub_sw_128, Intrinsic::x86_avx2_pmadd_ub_sw,
                  Intrinsic::x86_avx512_pmaddubs_w_512);
    const Intrinsic::ID halves =
        for_width(Intrinsic::x86_sse2_pmadd_wd, Intrinsic::x86_avx2_pmadd_wd,
                  Intrinsic::x86_avx512_pmaddw_d_512);
    const auto pairs = [&](size_t i) {
      return ir_.CreateIntrinsic(bytes, {}, {codes(i), inputs(i)});
    };
    for (Value* partial : partial_sums(2, pairs)) {
      Value* ones = llvm::ConstantInt::get(partial->getType(), 1);
      sums = ir_.CreateAdd(ir_.CreateIntrinsic(halves, {}, {partial, ones}), sums);
    }
    return sums;
  }

  Value* plainly(Value* sums) const {
    llvm::Type* halves = vector_of(ir_, lanes_ * word_dot_depth, 16);
    const bool fits_sign = dots_.largest_code <= INT8_MAX;
    const auto products = [&](size_t i) {
      return ir_.CreateMul(ir_.CreateIntCast(codes(i), halves, fits_sign),
                           ir_.CreateSExt(inputs(i), halves));
    };
    for (Value* partial : partial_sums(1, products)) {
      for (unsigned member = 0; member < word_dot_depth; ++member) {
        Value* part = ir_.CreateShuffleVector(
            partial, llvm::createStrideMask(member, word_dot_depth, lanes_));
        sums = ir_.CreateAdd(sums, ir_.CreateSExt(part, sums->getType()));
      }
    }
    return sums;
  }

 private:
  Intrinsic::ID for_width(Intrinsic::ID of_128, Intrinsic::ID of_256, Intrinsic::ID of_512) const {
    return lanes_ == 4 ? of_128 : lanes_ == 8 ? of_256 : of_512;
  }

  Value* as_bytes(Value* words) const {
    return ir_.CreateBitCast(words, vector_of(ir_, lanes_ * word_dot_depth, 8));
  }
  Value* codes(size_t i) const { return as_bytes(dots_.words[i]); }
  /// An int32 for each of `count` dots.
  Value* inputs_of(size_t first, unsigned count) const {
    Value* address = ir_.CreateConstGEP1_64(ir_.getInt32Ty(), dots_.inputs, first);
    return ir_.CreateAlignedLoad(count > 1 ? vector_of(ir_, count, 32) : word_type(), address,
                                 llvm::Align(1));
  }
  Value* inputs(size_t i) const { return as_bytes(ir_.CreateVectorSplat(lanes_, inputs_of(i, 1))); }
  llvm::Type* word_type() const { return ir_.getInt32Ty(); }

  /// `term` gives a dot as int16, each of which is the sum of so many `products`.
  std::vector<Value*> partial_sums(int64_t products,
                                   llvm::function_ref<Value*(size_t)> term) const {
    const size_t most_terms = INT16_MIN / (products * dots_.largest_code * INT8_MIN);
    std::vector<Value*> partials;
    for (size_t i = 0; i < dots_.words.size(); ++i) {
      if (i % most_terms == 0) {
        partials.push_back(term(i));
      } else {
        partials.back() = ir_.CreateAdd(partials.back(), term(i));
      }
    }
    return partials;
  }

  llvm::IRBuilderBase& ir_;
  const WordDots& dots_;
  unsigned lanes_;
};

}  // namespace

Value* emit_word_dots(llvm::IRBuilderBase& ir, const WordDots& dots, Instruction instruction) {
  Value* sums = dots.sums;
  if (!sums->getType()->isVectorTy()) {
    Value* one_lane = WordDotEmitter(ir, dots, 1).plainly(ir.CreateVectorSplat(1, sums));
    return ir.CreateExtractElement(one_lane, uint64_t{0});
  }
  const WordDotEmitter emitter(ir, dots, lanes_of(sums));
  switch (instruction) {
    case Instruction::vpdpbusd: return emitter.with_vnni(sums);
    case Instruction::vpmaddwd: return emitter.with_pairs(sums);
    case Instruction::sdot: return emitter.with_sdot(sums);
    default: return emitter.plainly(sums);
  }
}

std::array<Value*, 2> emit_two_rows(llvm::IRBuilderBase& ir, const WordDots& upper,
                                    const WordDots& lower) {
  const unsigned lanes = lanes_of(upper.sums);
  return WordDotEmitter(ir, upper, lanes).with_smmla(WordDotEmitter(ir, lower, lanes));
}

}  // namespace kpack
