#pragma once

#include <cstdint>
#include <string>

#include "packer/support/files.h"

namespace kpack {

/// The registers that floats are passed in. lld joins RISC-V objects only if they agree on it, even
/// those with no code. No other architecture's object has to record it.
enum class FloatAbi : uint8_t { soft, single_precision, double_precision };

struct ObjectOptions {
  std::string triple;
  FloatAbi float_abi = FloatAbi::soft;
  std::string symbol;
  std::string section;
};

/// The bytes that make a pack a linkable ELF object, when they are put in front of it. The object
/// defines one symbol, for the whole pack, in a read-only section that is aligned as a pack needs.
/// `pack` is the file in pieces, as `PackWriter` gives it.
std::string object_preamble(const ObjectOptions& options, const std::vector<Bytes>& pack);

}  // namespace kpack
