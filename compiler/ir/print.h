#pragma once

#include <map>

#include "compiler/ir/tensor.h"

namespace kpack {

std::string to_string(const Dim& dim);
std::string to_string(const Shape& shape);

/// Prints loop nests. Variables and tensors are numbered as they are met, so two nests that do
/// the same thing print the same.
class Printer {
 public:
  void name(const Tensor& tensor, std::string text) { tensors_[tensor] = std::move(text); }
  void name(const Var& var, std::string text) { vars_[var.get()] = std::move(text); }

  std::string print(const Dim& dim);
  std::string print(const Block& block, int depth = 0);

 private:
  std::string print(const Atom& atom);
  std::string print(const Expr& x);
  std::string print_node(const Expr& x);
  std::string print_write(const Stmt& stmt, const std::string& indent);

  std::map<Tensor, std::string> tensors_;
  std::map<const Atom*, std::string> vars_;
  FingerprintMap<int> uses_;
  FingerprintMap<std::string> shared_;
  std::vector<std::string> definitions_;
};

}  // namespace kpack
