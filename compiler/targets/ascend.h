#pragma once

#include <optional>

#include "packer/ascend/tbe_platform.h"

namespace kpack {

/// The processors of an Ascend chip. A vector core works on tiles in its own *unified buffer*. A
/// cube core only multiplies matrices.
struct AiCore {
  int cube_cores = 0;
  int vector_cores = 0;
  int64_t unified_buffer_bytes = 0;
  int64_t cube_operand_bytes = 0;  ///< L1, which holds a tile of each operand.
  int64_t cube_result_bytes = 0;   ///< L0C, which holds a tile of float32 sums.
  int64_t row_alignment = 0;       ///< In bytes, of each row of a tile in the unified buffer.
  int64_t cube_side = 0;           ///< The cube takes rows and columns in groups of this many.
  std::string last_tool;           ///< The program of CANN's that makes the machine code.
};

/// A device with memory of its own. So far, each is an Ascend chip.
struct Accelerator {
  TbePlatform platform;
  /// Absent if no open compiler serves the chip, which then runs only binaries from elsewhere.
  std::optional<AiCore> core;
};

/// Any name will do, since a TBE binary may be for a chip that is newer than kpack.
Accelerator ascend_chip(const std::string& soc);

}  // namespace kpack
