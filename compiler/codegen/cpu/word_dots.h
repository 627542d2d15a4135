#pragma once

#include <llvm/IR/IRBuilder.h>

#include <array>

#include "compiler/targets/target.h"

namespace kpack {

/// Word dots on neighbouring inputs, and what they are added to.
struct WordDots {
  llvm::Value* sums = nullptr;
  llvm::Value* inputs = nullptr;    ///< The address of four int8 for each dot.
  std::vector<llvm::Value*> words;  ///< For each dot, an int32 for each lane.
  int64_t largest_code = 0;
};

llvm::Value* emit_word_dots(llvm::IRBuilderBase& ir, const WordDots& dots,
                            DotProduct::Instruction instruction);

/// How many dots `emit_two_rows` takes at a time.
inline constexpr size_t dots_per_matrix = 4;

/// By SMMLA, for two rows of inputs that meet the same words.
std::array<llvm::Value*, 2> emit_two_rows(llvm::IRBuilderBase& ir, const WordDots& upper,
                                          const WordDots& lower);

}  // namespace kpack
