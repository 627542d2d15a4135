#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/scalar.h"

namespace llvm {
class IRBuilderBase;
class Value;
}  // namespace llvm

namespace kpack {

inline constexpr int cache_line = 64;

struct DotOperands {
  llvm::Value* sums;     ///< A whole vector of int32.
  llvm::Value* inputs;   ///< The address of `depth` elements, which all lanes share.
  llvm::Value* weights;  ///< The address of `depth` elements for each lane in turn.
  DType input_type;
  DType weight_type;  ///< int8; or int16, if the inputs are.
  unsigned depth;
};

/// An instruction that adds several products of narrow integers to a sum.
struct Dot {
  std::vector<int> depths;         ///< How many it can add, most first. Empty if there is none.
  std::vector<DType> input_types;  ///< What it can multiply by int8 weights, best first.
  int registers = 0;               ///< For a tile's sums and operands.
  int operand_registers = 1;       ///< How many of them one operand takes.
  bool has_scalar_sums = false;    ///< Each lane's sum is in a general register.
  llvm::Value* (*emit)(llvm::IRBuilderBase& ir, const DotOperands& operands) = nullptr;
};

/// All that the compiler knows about a processor. Nothing else may depend on a target's name.
struct Target {
  std::string name;
  std::string summary;

  // What the pack records, and the runtime matches against the processor.
  kpack_architecture architecture = KPACK_X86_64;
  uint64_t features = 0;
  /// An Ascend SoC. All the rest then describes its host, for ops that fall back to the CPU.
  std::string soc;

  // What LLVM is told.
  std::string triple;
  std::string llvm_cpu;
  std::string llvm_features;
  std::string llvm_abi;

  int pointer_bits = 64;
  /// It has one core and little memory: a kernel is one block, and no operand is copied for speed.
  bool is_microcontroller = false;

  int vector_bytes = 16;  ///< 0 if it has no vectors. A tile is then made of scalars.
  int vector_registers = 16;
  int float_registers = 0;  ///< For a tile of scalar float32, if it has an FPU of its own.
  bool has_fma = false;
  bool has_lane_masks = false;    ///< Masked loads and stores cost no more than plain ones.
  bool can_bypass_cache = false;  ///< It can store a line without reading it first.
  bool converts_float16 = false;

  Dot dot;
  /// Emits `multiply_fraction` or `scale_down`, or gives null to have it done in plain arithmetic.
  llvm::Value* (*emit_fixed_point)(llvm::IRBuilderBase& ir, Op op, llvm::Value* a,
                                   llvm::Value* b) = nullptr;

  /// Independent sums needed to keep the multiply-add units busy: their number times their latency.
  int accumulators_in_flight = 8;
  /// The least that processors of this kind are likely to have.
  int vector_loads_per_cycle = 2;
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 512 << 10;

  /// Stack that a call takes beyond the frame that LLVM reports: return address and realignment.
  int call_stack_bytes = cache_line;
};

/// What the descriptions of 32-bit microcontrollers start from.
Target microcontroller();

const std::vector<Target>& all_targets();

/// Takes "native" too.
std::optional<Target> find_target(const std::string& name);

}  // namespace kpack
