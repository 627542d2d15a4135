#pragma once

#include <llvm/IR/IRBuilder.h>

#include "compiler/targets/target.h"

namespace kpack {

/// A sum of word dots.
struct WordDots {
  std::vector<llvm::Value*>
      inputs;  ///< For each dot, the address of four int8 that all lanes share.
  std::vector<llvm::Value*> words;  ///< For each dot, an int32 for each lane.
  int64_t largest_code = 0;
};

/// `sums` plus all the dots.
llvm::Value* emit_word_dots(llvm::IRBuilderBase& ir, const WordDots& dots, llvm::Value* sums,
                            DotProduct::Instruction instruction);

}  // namespace kpack
