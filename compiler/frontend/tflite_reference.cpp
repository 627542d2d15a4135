#include "compiler/frontend/tflite_reference.h"

#include <set>

namespace kpack {

bool is_only_in_litert(const std::string& builtin_op) {
  // Of the ops that kpack has.
  static const std::set<std::string> ops = {
      "ATAN2",       "BITWISE_XOR", "DENSIFY",    "GELU",        "ONE_HOT",      "POW",
      "RANGE",       "RANK",        "REDUCE_ANY", "REDUCE_PROD", "RELU_N1_TO_1", "REVERSE_SEQUENCE",
      "RIGHT_SHIFT", "SCATTER_ND",  "SELECT",     "SIGN",        "TILE",         "TOPK_V2",
      "WHERE"};
  return ops.contains(builtin_op);
}

}  // namespace kpack
