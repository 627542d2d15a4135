// Walking and rebuilding the IR.
#pragma once

#include <map>

#include "compiler/ir/tensor.h"

namespace kpack {

/// Calls `action` once for each distinct subexpression, parents first, those inside Dims included.
/// Among statements, loop bounds count as expressions.
void visit(const Expr& root, const std::function<void(const Expr&)>& action);
void visit(const Stmts& stmts, const std::function<void(const Expr&)>& action);

/// Calls `action` for each atom of a Dim, and of the Dims inside those.
void visit_atoms(const Dim& dim, const std::function<void(const Atom&)>& action);

/// The distinct subexpressions that are an `op`.
std::vector<Expr> find_all(const Expr& root, Op op);

/// Oldest first.
std::vector<Tensor> tensors_read(const Expr& root);

inline Tensor tensor_of(const Expr& load) { return Tensor(load->tensor); }
inline Dim position_of(const Expr& load) { return flatten(load->dims, load->tensor->shape); }

/// Rebuilds expressions bottom-up, folding as it goes, and each shared part only once.
class Rewriter {
 public:
  /// Sees each node after its parts are rewritten, and gives what should stand in its place.
  using Rule = std::function<Expr(const Expr&)>;

  Rewriter() = default;
  explicit Rewriter(Rule rule) : rule_(std::move(rule)) {}

  // Set these up before the first use.
  Rewriter& replace(const Var& var, Dim value);
  Rewriter& replace(const std::vector<Var>& vars, const Index& values);
  Rewriter& replace(const Expr& from, Expr to);

  Dim operator()(const Dim& dim);
  Index operator()(const Index& dims);
  Expr operator()(const Expr& x);
  Stmts operator()(const Stmts& stmts);

 private:
  bool is_untouched(const VarSet& vars) const;
  Dim rewrite(const Atom& atom);

  Rule rule_;
  std::vector<std::pair<Var, Dim>> vars_;
  bool replaces_exprs_ = false;
  FingerprintMap<Expr> exprs_;
  FingerprintMap<Dim> atoms_;
};

template <typename Node>
Node substitute(const Node& node, const Var& var, const Dim& value) {
  return Rewriter().replace(var, value)(node);
}

/// Those of `vars` that an Expr or a Dim mentions.
template <typename Node>
std::vector<Var> mentioned(std::vector<Var> vars, const Node& node) {
  std::erase_if(vars, [&](const Var& var) { return !node.mentions(var); });
  return vars;
}

/// Whether a part of a Compute's body mentions no variable of a reduction around it.
bool is_outside_reductions(const Expr& part, const Compute& compute);

/// What a Compute's element at `index` is.
Expr element_of(const Compute& compute, const Index& index);

/// Every tensor that `roots` need, operands before their users.
std::vector<Tensor> tensors_of(const std::vector<Tensor>& roots);
std::vector<Tensor> tensors_of(const Graph& graph);

/// The outputs, and the tensors of the reports and the pins.
std::vector<Tensor> roots_of(const Graph& graph);
void replace_roots(Graph& graph, const std::function<Tensor(const Tensor&)>& replacement);

/// How many tensors read each tensor. Being a root counts as one more.
using Uses = std::map<Tensor, int>;
Uses count_uses(const Graph& graph);

/// A Compute like `tensor`, with another body.
Tensor with_body(const Tensor& tensor, Expr body);

/// `tensor`, reading `replacement(operand)` for each operand.
Tensor with_operands(const Tensor& tensor, const std::function<Tensor(const Tensor&)>& replacement);

/// Rebuilds a graph operands first. `rule` sees each tensor as it was and with its new operands.
Graph rewrite_graph(Graph graph,
                    const std::function<Tensor(const Tensor& old, const Tensor& now)>& rule);

/// Gives each Compute the body that `rule` makes for it.
Graph rewrite_bodies(Graph graph, const std::function<Expr(const Tensor&, const Compute&)>& rule);

/// The sides of a Branch or the body of a Loop.
std::span<const Graph> graphs_in(const Tensor& tensor);
Tensor with_graphs(const Tensor& tensor, const std::function<Graph(const Graph&)>& replacement);

/// Applies `pass` to the bodies of all branches and loops, innermost first, and then to `graph`.
Graph for_each_graph(Graph graph, const std::function<Graph(Graph)>& pass);

}  // namespace kpack
