#pragma once

#include "compiler/cli/execute/emulator/meter.h"
#include "compiler/cli/execute/runner.h"

namespace kpack::cli {

struct Emulation {
  std::string target;
  std::vector<std::pair<std::string, Array>> outputs;
  int64_t instructions;  ///< Of the whole `kpack_run`, to within a tick of the board's counter.
  uint32_t stack_bytes;  ///< The most that it used, the runtime's own frames included.
  uint32_t context_bytes;
  uint64_t firmware_bytes;  ///< Of the program around the pack: the core, start-up and reporting.
  runtime::Buffer state = {};  ///< After the run.
  /// Each kernel by its name, and then the runtime, whose counts include the observer's calls.
  std::vector<std::pair<std::string, emulator::Counts>> profile = {};
};

/// Runs the first variant of an entry that has an emulated board, under QEMU. Inputs that are left
/// out are an error, or made up if `invents_inputs`.
Emulation emulate(const RunOptions& options, bool invents_inputs, bool profiles = false);

}  // namespace kpack::cli
