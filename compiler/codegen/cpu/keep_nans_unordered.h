#pragma once

namespace llvm {
class Function;
}

namespace kpack {

/// Helium's "less than" is true of a NaN, though its "greater than" is false. Yet LLVM turns one
/// into the other, to get a repeated scalar into the second operand. This hides such scalars from
/// it.
void keep_nans_unordered(llvm::Function& function);

}  // namespace kpack
