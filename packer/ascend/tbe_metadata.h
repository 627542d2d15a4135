#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace kpack {

/// The JSON file beside a TBE binary, of either generation.
struct TbeMetadata {
  struct Function {
    std::string name;
    uint64_t key;
  };

  /// What "supportInfo" says of one of the op's tensors. An empty dtype allows any.
  struct Tensor {
    std::string dtype;
    std::optional<std::vector<int64_t>> shape;  ///< Present if the kernel serves only this one.
  };

  /// What the key "kpackArguments" says, of a kernel that kpack generated.
  struct Generated {
    bool takes_sync_address = false;
    uint32_t leading_nulls = 0;
    std::vector<uint32_t> scalars;
  };

  std::string file_name;
  std::string suffix;
  std::string kernel_name;
  std::string sha256;
  uint32_t magic = 0;
  int64_t block_dim = 1;                 ///< -1 if tiling decides.
  std::vector<int64_t> workspace_sizes;  ///< Likewise.
  uint32_t tiling_capacity = 0;
  std::vector<Function> functions;  ///< From "kernelList".

  /// For each argument that is cleaned, the word that fills it.
  std::vector<std::optional<uint32_t>> parameters;
  bool has_new_parameters = false;  ///< They are nulls and objects, not 0 and 1.

  bool synchronises = false;
  bool keeps_absent_inputs = false;
  bool shares_workspace = false;  ///< It has "globalworkspace_spec_workspace".
  bool is_static = false;         ///< "supportInfo" says that it is for fixed shapes.
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  std::optional<Generated> generated;
};

TbeMetadata parse_tbe_metadata(const std::string& text);

}  // namespace kpack
