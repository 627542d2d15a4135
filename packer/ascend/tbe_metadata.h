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
};

TbeMetadata parse_tbe_metadata(const std::string& text);

}  // namespace kpack
