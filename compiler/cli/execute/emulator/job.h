// What `--emulate` and the firmware in harness.cpp tell each other.
#pragma once

#include "kpack/kpack.h"

namespace kpack::emulator {

/// In the board's memory it is followed by the entry's name, the pack, the shapes of the inputs,
/// their data and the state. Offsets count from its start.
struct Job {
  uint64_t features;
  uint32_t architecture;
  uint32_t pack_offset;
  uint32_t pack_size;
  uint32_t shapes_offset;
  uint32_t data_offset;  ///< Each input is padded to 8 bytes.
  uint32_t ram_start;
  uint32_t ram_size;
  uint32_t seed;
  bool shares_io;
  /// 0 unless the run is profiled. Reading byte `i` from here tells the meter that kernel `i` is
  /// next. The two bytes after the kernels' stand for the start and the end of the run.
  uint32_t marks_offset = 0;
};

/// The file "result" starts with this. An error's text follows, or each output's shape and bytes
/// and then the state.
struct Outcome {
  uint32_t status;
  uint32_t ticks;  ///< Of the board's counter, for the call to `kpack_run`.
  uint32_t stack_bytes;
  uint32_t context_bytes;
};

}  // namespace kpack::emulator
