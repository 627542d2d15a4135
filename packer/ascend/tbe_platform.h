#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace kpack {

/// What decides whether a TBE binary suits a chip, and how it is launched there.
struct TbePlatform {
  std::string soc;
  /// The ELF flags that are known to mark binaries for other chips, with those chips' names.
  std::map<uint32_t, std::string> foreign_elf_flags = {};
  /// A kernel whose cores synchronise takes the address that they do it through, first.
  bool has_sync_address = true;
  /// A kernel that asks for the graph's shared workspace takes the overflow status, last.
  bool has_overflow_status = false;
};

}  // namespace kpack
