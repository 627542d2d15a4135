#pragma once

#include "kpack/single_op.hpp"

namespace kpack::runtime {

/// The pack and the entry that `op` was compiled as, for this SoC or, if that is empty, this CPU.
std::pair<Pack, std::string> find_op(const std::vector<Pack>& packs, const OpDesc& op,
                                     const std::string& soc);

}  // namespace kpack::runtime
