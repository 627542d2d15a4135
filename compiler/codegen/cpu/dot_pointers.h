#pragma once

#include <span>

#include "compiler/ir/tensor.h"
#include "compiler/targets/target.h"

namespace llvm {
class Value;
}

namespace kpack {

/// A register from which some steps of a tile reach their operands, at constant offsets.
struct DotPointer {
  /// How many elements past it the first lane of `load` lies, if it serves that load.
  std::optional<int64_t> offset_of(const Expr& load) const;

  Expr element;  ///< That it points at.
  Interval offsets;
  llvm::Value* address = nullptr;
};

bool is_dot_step(const Stmt& stmt);

/// The fewest pointers that serve these steps. A microcontroller's tile leaves registers for no
/// more, but LLVM would keep one for nearly each load, and spill them.
std::vector<DotPointer> choose_dot_pointers(std::span<const Stmt> steps, const Target& target);

}  // namespace kpack
