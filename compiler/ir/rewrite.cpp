#include "compiler/ir/rewrite.h"

#include <algorithm>
#include <unordered_set>

namespace kpack {
namespace {

class Visitor {
 public:
  explicit Visitor(const std::function<void(const Expr&)>& action) : action_(action) {}

  void operator()(const Expr& x) {
    if (!seen_.insert(x->fingerprint).second) return;
    action_(x);
    for (const Expr& operand : x->operands) (*this)(operand);
    for (const Dim& dim : x->dims) {
      if (!dim.reads_data()) continue;
      visit_atoms(dim, [&](const Atom& atom) {
        if (atom.value) (*this)(Expr(atom.value));
      });
    }
  }

  void operator()(const Stmts& stmts) {
    for (const Stmt& stmt : stmts) {
      for (const auto& [target, value] : stmt.assignments) {
        (*this)(target);
        (*this)(value);
      }
      if (stmt.condition.defined()) (*this)(stmt.condition);
      if (stmt.fetched.defined()) (*this)(stmt.fetched);
      if (stmt.var) (*this)(Expr(stmt.begin));
      if (stmt.var) (*this)(Expr(stmt.end));
      (*this)(stmt.body);
    }
  }

 private:
  const std::function<void(const Expr&)>& action_;
  FingerprintSet seen_;
};

Expr rebuild(const Expr& x, const std::vector<Expr>& parts, const Index& dims) {
  switch (x->op) {
    case Op::index: return cast(x.dtype(), Expr(dims[0]));
    case Op::holds: return holds(dims[0]);
    case Op::load: return tensor_of(x).stored(dims);
    case Op::cast: return cast(x.dtype(), parts[0]);
    case Op::bitcast: return bitcast(x.dtype(), parts[0]);
    case Op::fma: return fma(parts[0], parts[1], parts[2]);
    case Op::select: return select(parts[0], parts[1], parts[2]);
    case Op::when: return when(parts[0], parts[1], parts[2]);
    case Op::check: return check(parts[0], x->message);
    case Op::dot: return dot(parts[0], parts[1], x->value.integer);
    case Op::reduce: return reduce(x->combiner, x->bound, parts[0]);
    case Op::across: return across(x->combiner, x->bound[0], parts[0]);
    default: return parts.size() == 1 ? unary(x->op, parts[0]) : binary(x->op, parts[0], parts[1]);
  }
}

}  // namespace

void visit(const Expr& root, const std::function<void(const Expr&)>& action) {
  Visitor{action}(root);
}

void visit(const Stmts& stmts, const std::function<void(const Expr&)>& action) {
  Visitor{action}(stmts);
}

void visit_atoms(const Dim& dim, const std::function<void(const Atom&)>& action) {
  for (const Term& term : dim.terms()) {
    for (const AtomRef& atom : term.factors) {
      action(*atom);
      if (atom->is_var()) continue;
      visit_atoms(atom->left, action);
      visit_atoms(atom->right, action);
    }
  }
}

std::vector<Expr> find_all(const Expr& root, Op op) {
  std::vector<Expr> found;
  visit(root, [&](const Expr& x) {
    if (x.is(op)) found.push_back(x);
  });
  return found;
}

std::vector<Tensor> tensors_read(const Expr& root) {
  std::vector<Tensor> tensors;
  for (const Expr& load : find_all(root, Op::load)) tensors.push_back(tensor_of(load));
  std::sort(tensors.begin(), tensors.end());
  tensors.erase(std::unique(tensors.begin(), tensors.end()), tensors.end());
  return tensors;
}

Rewriter& Rewriter::replace(const Var& var, Dim value) {
  vars_.emplace_back(var, std::move(value));
  return *this;
}

Rewriter& Rewriter::replace(const std::vector<Var>& vars, const Index& values) {
  for (size_t i = 0; i < vars.size(); ++i) replace(vars[i], values[i]);
  return *this;
}

Rewriter& Rewriter::replace(const Expr& from, Expr to) {
  exprs_[from->fingerprint] = std::move(to);
  replaces_exprs_ = true;
  return *this;
}

bool Rewriter::is_untouched(const VarSet& vars) const {
  return std::ranges::none_of(vars_, [&](const auto& entry) { return vars.contains(entry.first); });
}

Dim Rewriter::rewrite(const Atom& atom) {
  if (atom.is_var()) {
    const auto found =
        std::ranges::find(vars_, &atom, [](const auto& entry) { return entry.first.get(); });
    return found != vars_.end() ? found->second : Dim(atom.shared_from_this());
  }
  if (const auto known = atoms_.find(atom.fingerprint); known != atoms_.end()) return known->second;
  Dim result;
  if (atom.kind == Atom::Kind::value) {
    result = to_dim((*this)(Expr(atom.value)));
  } else {
    const Dim a = (*this)(atom.left);
    const Dim b = (*this)(atom.right);
    result = atom.kind == Atom::Kind::divide    ? a / b
             : atom.kind == Atom::Kind::minimum ? min(a, b)
                                                : max(a, b);
  }
  return atoms_[atom.fingerprint] = result;
}

Dim Rewriter::operator()(const Dim& dim) {
  if (!dim.reads_data() && is_untouched(dim.vars())) return dim;
  std::vector<Term> terms;
  Dim constant = dim.constant();
  for (const Term& term : dim.terms()) {
    if (std::ranges::all_of(term.factors, [&](const AtomRef& f) {
          return !f->reads_data && is_untouched(f->vars);
        })) {
      terms.push_back(term);
      continue;
    }
    Dim product = term.coefficient;
    for (const AtomRef& factor : term.factors) product = product * rewrite(*factor);
    terms.insert(terms.end(), product.terms().begin(), product.terms().end());
    constant = constant + product.constant();
  }
  return {std::move(terms), constant.constant()};
}

Index Rewriter::operator()(const Index& dims) {
  Index result;
  result.reserve(dims.size());
  for (const Dim& dim : dims) result.push_back((*this)(dim));
  return result;
}

Expr Rewriter::operator()(const Expr& x) {
  if (!rule_ && !replaces_exprs_ && is_untouched(x->vars)) return x;
  if (const auto known = exprs_.find(x->fingerprint); known != exprs_.end()) return known->second;

  std::vector<Expr> parts;
  bool changed = false;
  for (const Expr& operand : x->operands) {
    // The side that a decided choice drops is not worth rebuilding.
    const bool dropped =
        x.is(Op::when) && !parts.empty() && parts[0].is_value(parts.size() == 1 ? 0 : 1);
    parts.push_back(dropped ? operand : (*this)(operand));
    changed = changed || !parts.back().same_as(operand);
  }
  const Index dims = (*this)(x->dims);
  const Expr rebuilt = changed || dims != x->dims ? rebuild(x, parts, dims) : x;
  // A node that folded into one of its parts has been through the rule already.
  const bool folded =
      std::ranges::any_of(parts, [&](const Expr& part) { return part.same_as(rebuilt); });
  return exprs_[x->fingerprint] = rule_ && !folded ? rule_(rebuilt) : rebuilt;
}

Stmts Rewriter::operator()(const Stmts& stmts) {
  Stmts result;
  for (const Stmt& stmt : stmts) {
    Stmt& copy = result.emplace_back();
    copy.kind = stmt.kind;
    for (const auto& [target, value] : stmt.assignments)
      copy.assignments.push_back({(*this)(target), (*this)(value)});
    copy.bypasses_cache = stmt.bypasses_cache;
    copy.var = stmt.var;
    copy.begin = (*this)(stmt.begin);
    copy.end = (*this)(stmt.end);
    if (stmt.condition.defined()) copy.condition = (*this)(stmt.condition);
    if (stmt.fetched.defined()) copy.fetched = (*this)(stmt.fetched);
    copy.body = (*this)(stmt.body);
  }
  return result;
}

bool is_outside_reductions(const Expr& part, const Compute& compute) {
  return std::ranges::all_of(part->vars.list(), [&](const Var& var) {
    return var->kind != Atom::Kind::index || std::ranges::count(compute.axes, var) > 0;
  });
}

Expr element_of(const Compute& compute, const Index& index) {
  return Rewriter().replace(compute.axes, index)(compute.body);
}

std::vector<Tensor> tensors_of(const std::vector<Tensor>& roots) {
  std::vector<Tensor> order;
  std::unordered_set<uint64_t> seen;
  std::vector<std::pair<Tensor, size_t>> path;
  const auto enter = [&](const Tensor& tensor) {
    if (seen.insert(tensor->id).second) path.emplace_back(tensor, 0);
  };
  for (const Tensor& root : roots) {
    for (enter(root); !path.empty();) {
      auto& [tensor, next] = path.back();
      if (next < tensor->operands.size()) {
        enter(tensor->operands[next++]);
      } else {
        order.push_back(std::move(tensor));
        path.pop_back();
      }
    }
  }
  return order;
}

std::vector<Tensor> roots_of(const Graph& graph) {
  std::vector<Tensor> roots = graph.outputs;
  for (const Report& report : graph.reports) roots.push_back(report.value);
  for (const Pin& pin : graph.pins) roots.push_back(pin.result);
  return roots;
}

void replace_roots(Graph& graph, const std::function<Tensor(const Tensor&)>& replacement) {
  for (Tensor& output : graph.outputs) output = replacement(output);
  for (Report& report : graph.reports) report.value = replacement(report.value);
  for (Pin& pin : graph.pins) pin.result = replacement(pin.result);
}

std::vector<Tensor> tensors_of(const Graph& graph) { return tensors_of(roots_of(graph)); }

Uses count_uses(const Graph& graph) {
  Uses uses;
  for (const Tensor& root : roots_of(graph)) ++uses[root];
  for (const Tensor& tensor : tensors_of(graph)) {
    for (const Tensor& operand : tensor->operands) ++uses[operand];
  }
  return uses;
}

Tensor with_body(const Tensor& tensor, Expr body) {
  const auto& compute = std::get<Compute>(tensor->definition);
  if (body.same_as(compute.body)) return tensor;
  return make_tensor(tensor.dtype(), tensor.shape(),
                     Compute{compute.axes, std::move(body), compute.must_round}, {},
                     tensor->origin);
}

Tensor with_operands(const Tensor& tensor,
                     const std::function<Tensor(const Tensor&)>& replacement) {
  std::vector<Tensor> operands;
  std::ranges::transform(tensor->operands, std::back_inserter(operands), replacement);
  if (operands == tensor->operands) return tensor;
  if (const auto* compute = tensor.as<Compute>()) {
    return with_body(tensor, Rewriter([&](const Expr& x) {
                       return x.is(Op::load) ? replacement(tensor_of(x)).stored(x->dims) : x;
                     })(compute->body));
  }
  return make_tensor(tensor.dtype(), tensor.shape(), tensor->definition, std::move(operands),
                     tensor->origin);
}

Graph rewrite_graph(Graph graph,
                    const std::function<Tensor(const Tensor& old, const Tensor& now)>& rule) {
  std::map<Tensor, Tensor> rebuilt;
  const auto now = [&](const Tensor& old) { return rebuilt.at(old); };
  for (const Tensor& old : tensors_of(graph)) rebuilt[old] = rule(old, with_operands(old, now));
  replace_roots(graph, now);
  return graph;
}

Graph rewrite_bodies(Graph graph, const std::function<Expr(const Tensor&, const Compute&)>& rule) {
  return rewrite_graph(std::move(graph), [&](const Tensor&, const Tensor& tensor) {
    const auto* compute = tensor.as<Compute>();
    return compute != nullptr ? with_body(tensor, rule(tensor, *compute)) : tensor;
  });
}

std::span<const Graph> graphs_in(const Tensor& tensor) {
  if (const auto* loop = tensor.as<Loop>()) return {&loop->body, 1};
  return tensor.as<Branch>() != nullptr ? tensor.as<Branch>()->sides : std::span<const Graph>();
}

Tensor with_graphs(const Tensor& tensor, const std::function<Graph(const Graph&)>& replacement) {
  if (graphs_in(tensor).empty()) return tensor;
  Definition definition = tensor->definition;
  if (auto* loop = std::get_if<Loop>(&definition)) {
    loop->body = replacement(loop->body);
  } else {
    for (Graph& side : std::get<Branch>(definition).sides) side = replacement(side);
  }
  return make_tensor(DType::none, {}, std::move(definition), tensor->operands, tensor->origin);
}

Graph for_each_graph(Graph graph, const std::function<Graph(Graph)>& pass) {
  return pass(rewrite_graph(std::move(graph), [&](const Tensor&, const Tensor& tensor) {
    return with_graphs(tensor, [&](const Graph& inner) { return for_each_graph(inner, pass); });
  }));
}

}  // namespace kpack
