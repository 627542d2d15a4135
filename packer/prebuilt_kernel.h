#pragma once

#include "kpack/abi.h"
#include "packer/pack_writer.h"

namespace kpack {

/// A kernel whose machine code kpack does not make itself: a CPU object, a TBE binary, or a place
/// for the application's own code.
struct PrebuiltKernel {
  schema::KernelKind kind = schema::KernelKind::cpu;
  std::string binary;
  std::string symbol;  ///< In a CPU object.
  std::string source;  ///< The MLIR of a TBE kernel whose binary is yet to be made.
  uint32_t block_dim = 1;
  std::vector<int64_t> workspace_sizes;
  std::vector<schema::Clean> cleans;
  schema::TbeKernelT tbe;

  /// Fills in what the index says of a kernel of any kind.
  void describe(schema::KernelT& record) const;

  // For a TBE kernel, in this order: its binary joins the pack's segments, and its record gains
  // how to launch it.
  void add_binary(PackWriter& pack);
  void place(schema::KernelT& record, schema::VariantT& variant) const;
};

/// Where a kernel can run: a CPU, or an Ascend SoC if `soc` is set.
struct Platform {
  std::string name;
  kpack_architecture architecture = KPACK_X86_64;
  uint64_t features = 0;
  std::string soc = {};
};

/// Adds an entry that is just one kernel, whose tensors are runs of bytes of these sizes. A CPU
/// object must link to a flat image.
void add_kernel_entry(PackWriter& pack, const std::string& name, const Platform& platform,
                      const PrebuiltKernel& kernel, const std::vector<int64_t>& input_sizes,
                      const std::vector<int64_t>& output_sizes);

}  // namespace kpack
