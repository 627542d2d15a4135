#pragma once

namespace llvm {
class Function;
}

namespace kpack {

/// Makes the offsets and addresses that enter each innermost loop opaque. LLVM's strength reduction
/// would otherwise look into them, and may then work out a part of each again on every trip.
void hide_invariants(llvm::Function& function);

}  // namespace kpack
