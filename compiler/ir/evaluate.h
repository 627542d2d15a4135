#pragma once

#include <map>

#include "compiler/ir/tensor.h"

namespace kpack {

/// Runs tensor expressions directly: to fold constants, and as the oracle for generated code.
/// It shares nothing with code generation, and takes its math from the C library.
class Evaluator {
 public:
  void bind(const Tensor& tensor, Array values) { values_[tensor] = {std::move(values)}; }
  void bind(const Var& dim, int64_t value) { dims_.emplace_back(dim, value); }

  /// Throws an Error if a check fails. It does not run branches and loops.
  Array evaluate(const Tensor& tensor);

 private:
  std::vector<Array> run(const Tensor& tensor);
  Array allocate(const Tensor& tensor) const;

  std::map<Tensor, std::vector<Array>> values_;
  std::vector<std::pair<Var, int64_t>> dims_;
};

inline Array evaluate(const Tensor& constant) { return Evaluator().evaluate(constant); }

/// A Dim that only `var` decides, where that is `value`.
int64_t value_at(const Dim& dim, const Var& var, int64_t value);

}  // namespace kpack
