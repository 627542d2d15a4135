// The sizes are those that bishengir-compile 1.2 writes into its modules for each chip.
#include "compiler/targets/ascend.h"

#include <algorithm>
#include <vector>

namespace kpack {
namespace {

struct Family {
  std::string name;
  std::vector<std::string> prefixes;  ///< Of its chips' names.
  std::vector<uint32_t> elf_flags;    ///< Those that real binaries have shown.
  bool has_sync_address = true;
  bool has_overflow_status = false;
  std::string last_tool = {};  ///< Empty if bishengir-compile refuses the family.
};

/// A chip belongs to the first that has a prefix of its name.
const std::vector<Family>& families() {
  static const std::vector<Family> all = {
      {"Ascend950", {"Ascend950", "Ascend910_95"}, {0x990000}, false, false, "hivmc-a5"},
      {"Ascend910B or Ascend910_93",
       {"Ascend910B1", "Ascend910B2", "Ascend910B3", "Ascend910B4", "Ascend910_93"},
       {0x930000, 0x940000},
       true,
       false,
       "hivmc"},
      // The first Ascend910's own models include a plain "Ascend910B".
      {"Ascend910", {"Ascend910"}, {}, true, true},
      {"Ascend310P", {"Ascend310P"}, {0x8a0000}, true, true},
      {"Ascend310", {"Ascend310"}, {}},
  };
  return all;
}

/// The later chips have more of some memories. Tiles that fit these fit them too.
AiCore core_of(const std::string& soc, const Family& family) {
  static const std::vector<std::string> with_24_cores = {
      "Ascend910B1", "Ascend910B2", "Ascend910_938", "Ascend910_939", "Ascend910_95", "Ascend950"};
  AiCore core;
  const auto begins = [&](const std::string& prefix) { return soc.starts_with(prefix); };
  core.cube_cores = std::ranges::any_of(with_24_cores, begins) ? 24 : 20;
  core.vector_cores = 2 * core.cube_cores;
  core.unified_buffer_bytes = 192 << 10;
  core.cube_operand_bytes = 512 << 10;
  core.cube_result_bytes = 128 << 10;
  core.row_alignment = 32;
  core.cube_side = 16;
  core.last_tool = family.last_tool;
  return core;
}

}  // namespace

Accelerator ascend_chip(const std::string& soc) {
  Accelerator chip{{soc}, std::nullopt};
  const auto own = std::ranges::find_if(families(), [&](const Family& family) {
    return std::ranges::any_of(family.prefixes,
                               [&](const std::string& prefix) { return soc.starts_with(prefix); });
  });
  if (own == families().end()) return chip;
  chip.platform.has_sync_address = own->has_sync_address;
  chip.platform.has_overflow_status = own->has_overflow_status;
  for (const Family& other : families()) {
    if (&other == &*own) continue;
    for (const uint32_t flags : other.elf_flags)
      chip.platform.foreign_elf_flags[flags] = other.name;
  }
  if (!own->last_tool.empty()) chip.core = core_of(soc, *own);
  return chip;
}

}  // namespace kpack
