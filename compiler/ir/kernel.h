#pragma once

#include "compiler/ir/tensor.h"

namespace kpack {

/// A loop nest with its parameters: what one launch runs.
struct Kernel {
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  std::vector<Tensor> constants;
  std::vector<Tensor> scratch;
  Stmts body;

  Var block_index;
  Var block_count;
  Dim block_dim = 1;  ///< How many blocks are worth launching. The body is right for any count.
  Dim operations;     ///< Arithmetic, for a profile's rates.

  bool has_overlaps = false;  ///< Its inputs and outputs may share bytes.

  std::vector<std::string> failures;  ///< The messages of its checks.
  std::vector<std::pair<Var, int>> dim_slots;

  /// Finds `inputs`, `constants`, `scratch` and `failures`, given the body and the outputs.
  void find_parameters();

  std::string text() const;
  /// Two kernels can share their code if they have the same key.
  Fingerprint key() const;
};

/// The most that a kernel's scratch memory adds to the stack. Any host's threads can spare it.
inline constexpr int64_t max_scratch_bytes = 256 << 10;

/// Of scratch memory, at the upper ends of symbolic dims.
int64_t most_bytes(const Tensor& scratch);

}  // namespace kpack
