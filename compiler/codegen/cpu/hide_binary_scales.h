#pragma once

namespace llvm {
class Function;
}

namespace kpack {

/// Helium can scale by a power of two as it converts between integers and floats. LLVM uses that,
/// but if the block has the exponent in a register for another reason, it encodes the register's
/// number in place of the exponent. This hides such scales from it.
void hide_binary_scales(llvm::Function& function);

}  // namespace kpack
