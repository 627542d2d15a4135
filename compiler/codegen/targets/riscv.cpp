#include "compiler/codegen/targets/riscv.h"

namespace kpack {

// With linker relaxation off, code has no use for the firmware's `gp`. Each ABI is the one that
// saves the most registers, so firmware of any float ABI can call a kernel.
std::vector<Target> riscv_targets() {
  Target imac = microcontroller();
  imac.name = "rv32imac";
  imac.summary = "32-bit RISC-V, with soft float";
  imac.architecture = KPACK_RISCV32;
  imac.triple = "riscv32-unknown-none-elf";
  imac.llvm_cpu = "generic-rv32";
  imac.llvm_features = "+m,+a,+c,-relax";
  imac.llvm_abi = "ilp32";
  imac.vector_registers = 20;

  Target imafc = imac;
  imafc.name = "rv32imafc";
  imafc.summary = "32-bit RISC-V with a single-precision FPU";
  imafc.features = KPACK_FEATURE_RISCV_F;
  imafc.llvm_features += ",+f";
  imafc.llvm_abi = "ilp32f";
  imafc.has_fma = true;
  return {imac, imafc};
}

}  // namespace kpack
