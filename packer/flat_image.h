#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "kpack/abi.h"

namespace kpack {

/// Code and read-only data that run at any address that is a multiple of 64.
struct FlatImage {
  std::vector<std::byte> bytes;
  std::vector<uint32_t> offsets;  ///< Of the functions asked for.
};

/// Links ELF objects, and proves the result flat. It throws an Error if they import a symbol, hold
/// writable data, or come out differently when linked for another address.
FlatImage link_flat_image(const std::vector<std::string>& objects,
                          const std::vector<std::string>& functions,
                          kpack_architecture architecture);

/// The sum of the frames that an object's `.stack_sizes` sections record.
uint32_t stack_bytes_of(const std::string& object);
uint32_t largest_frame_of(const std::string& object);

bool has_imports(const std::string& object);

/// Links an ELF executable by a linker script, keeping only what `roots` need. The first is its
/// entry.
std::string link_objects(const std::vector<std::string>& objects, const std::string& script,
                         const std::vector<std::string>& roots, bool merges_constants = true);

}  // namespace kpack
