#include "compiler/targets/families.h"

namespace kpack {
namespace {

/// A vector is a group of four registers, of which it uses 128 bits' worth each.
Target rv64gcv() {
  Target target;
  target.name = "rv64gcv";
  target.summary = "64-bit RISC-V with vectors";
  target.architecture = KPACK_RISCV64;
  target.features = KPACK_FEATURE_RISCV_V;
  target.triple = "riscv64-unknown-none-elf";
  target.llvm_cpu = "generic-rv64";
  target.llvm_features = "+m,+a,+f,+d,+c,+v,-relax";
  target.llvm_abi = "lp64d";
  target.vector_bytes = 64;
  // Masks take one group, but a multiply-add needs none to broadcast its scalar.
  target.tile_registers = 8;
  target.accumulators_in_flight = 2;
  target.has_fma = true;
  target.has_lane_masks = true;
  target.fixed_point = FixedPoint::riscv_vector;
  return target;
}

}  // namespace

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
  imac.tile_registers = 20;

  // No kernel has an atomic instruction, so the two need the same of a processor.
  Target imc = imac;
  imc.name = "rv32imc";
  imc.summary = "32-bit RISC-V with no atomics, such as the ESP32-C3";
  imc.llvm_features = "+m,+c,-relax";

  Target imafc = imac;
  imafc.name = "rv32imafc";
  imafc.summary = "32-bit RISC-V with a single-precision FPU";
  imafc.features = KPACK_FEATURE_RISCV_F;
  imafc.llvm_features += ",+f";
  imafc.llvm_abi = "ilp32f";
  imafc.has_fma = true;
  // Firmware for a core with doubles keeps 64 bits in fs0 to fs11, and this code could save
  // only 32.
  for (const int number : {8, 9, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27})
    imafc.spared_registers.push_back('F' + std::to_string(number) + "_F");
  return {imc, imac, imafc, rv64gcv()};
}

}  // namespace kpack
