#pragma once

#include <map>

#include "compiler/ir/tensor.h"

namespace kpack {

std::string to_string(const Dim& dim);
std::string to_string(const Shape& shape);

/// A name from a model, fit to stand in a listing's comment.
std::string on_one_line(std::string text);

/// One line for each tensor, operands first, with its definition below it.
std::string to_string(const Graph& graph);

/// Prints loop nests. Variables and tensors are numbered as they are met, so two nests that do
/// the same thing print the same.
class Printer {
 public:
  void name(const Tensor& tensor, std::string text) { tensors_[tensor] = std::move(text); }
  void name(const Var& var, std::string text) { vars_[var.get()] = std::move(text); }

  std::string print(const Dim& dim);
  std::string print(const Stmts& stmts, int depth = 0);
  std::string print(const Compute& compute, int depth);

 private:
  std::string print(const std::vector<Var>& loops);
  std::string print(const Atom& atom);
  std::string print(const Expr& x);
  std::string print_node(const Expr& x);
  /// `line` prints one of the values. The parts that they share are named on lines before it.
  std::string print_sharing(const std::vector<Expr>& values, const std::string& indent,
                            const std::function<std::string(size_t)>& line);

  std::map<Tensor, std::string> tensors_;
  std::map<const Atom*, std::string> vars_;
  FingerprintMap<int> uses_;
  FingerprintMap<std::string> shared_;
  std::vector<std::string> definitions_;
};

}  // namespace kpack
