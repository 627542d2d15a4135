// What `--emulate --profile` and the QEMU plugin in meter.cpp tell each other.
#pragma once

#include <stdint.h>

namespace kpack::emulator {

/// The file "meter_settings".
struct MeterSettings {
  uint32_t pack;  ///< Its address on the board.
  uint32_t pack_size;
  uint32_t marks;  ///< The address of `Job::marks_offset`.
  uint32_t kernel_count;
  uint32_t line_bytes;  ///< These four are the target's `Flash`.
  uint32_t wait_cycles;
  uint32_t code_cache_bytes;
  uint32_t data_cache_bytes;
  bool is_thumb;
};

/// The file "meter_counts" has one for each kernel, and then one for the runtime.
struct Counts {
  int64_t tasks;
  int64_t instructions;
  int64_t flash_bytes;  ///< That loads took from the pack, whether or not the cache held them.
  int64_t cycles;       ///< Apart from the waits.
  int64_t code_wait_cycles;
  int64_t data_wait_cycles;
};

}  // namespace kpack::emulator
