#include "compiler/ir/scope.h"

#include <algorithm>
#include <atomic>

#include "compiler/ir/evaluate.h"
#include "compiler/ir/print.h"
#include "compiler/ir/rewrite.h"
#include "packer/support/error.h"

namespace kpack {
namespace {

thread_local Scope* innermost = nullptr;

/// Exporters do arithmetic on shapes in int32. It stays symbolic, under a guard that it does not
/// wrap.
Expr without_wrapping(const Expr& x) {
  const auto may_wrap = [](const Expr& part) {
    return part.is(Op::index) && part.dtype() == DType::int32;
  };
  const auto is_dim = [&](const Expr& part) { return may_wrap(part) || part.is(Op::literal); };
  const bool is_arithmetic = x.is(Op::negate) || x.is(Op::abs) ||
                             (x->op >= Op::add && x->op <= Op::maximum) ||
                             (x->op >= Op::equal && x->op <= Op::less_equal);
  if (!(is_arithmetic || (x.is(Op::cast) && x.dtype() == DType::int64)) ||
      std::ranges::none_of(x->operands, may_wrap) || !std::ranges::all_of(x->operands, is_dim))
    return x;
  std::vector<Expr> wide;
  for (const Expr& part : x->operands) {
    const Dim dim = part.is(Op::index) ? part->dims[0] : part->value.integer;
    if (dim.reads_data() ||
        std::ranges::count(dim.vars().atoms(), Atom::Kind::index, &Atom::kind) > 0)
      return x;
    require(min(INT32_MAX - dim, dim - INT32_MIN), "a size must be within the limit of an int32",
            dim, INT32_MAX);
    wide.emplace_back(dim);
  }
  if (x.is(Op::cast)) return wide[0];
  return cast(x.dtype(),
              wide.size() == 1 ? unary(x->op, wide[0]) : binary(x->op, wide[0], wide[1]));
}

class Resolver {
 public:
  Expr operator()(const Expr& x) {
    return Rewriter([this](const Expr& part) {
      if (part.is(Op::reduce)) return unroll(part);
      return part.is(Op::load) ? look_through(part) : without_wrapping(part);
    })(x);
  }

 private:
  Expr look_through(const Expr& load) {
    const Tensor tensor = tensor_of(load);
    if (tensor->reads_input || !std::ranges::all_of(load->dims, &Dim::is_constant)) return load;
    if (const auto known = elements_.find(load->fingerprint); known != elements_.end())
      return known->second;
    Expr element = load;
    if (tensor->is_constant) {
      element = constant(evaluator_.evaluate(tensor)).stored(load->dims);
    } else if (const auto* compute = tensor.as<Compute>()) {
      element = (*this)(element_of(*compute, load->dims));
    }
    return elements_[load->fingerprint] = element;
  }

  /// A reduction over a shape is as short as a rank.
  Expr unroll(const Expr& reduction) {
    const Shape extents = extents_of(reduction->bound);
    const Dim count = volume(extents);
    if (!count.is_constant() || count.constant() > max_rank) return reduction;
    Expr result = identity_of(reduction->combiner, reduction.dtype());
    for (int64_t i = 0; i < count.constant(); ++i) {
      const Expr item = Rewriter().replace(reduction->bound, unflatten(i, extents))(reduction[0]);
      result = binary(reduction->combiner, result, (*this)(item));
    }
    return result;
  }

  Evaluator evaluator_;
  FingerprintMap<Expr> elements_;
};

}  // namespace

Scope::Scope() : outer_(innermost), start_(placeholder(DType::none, {})), origin_(origin()) {
  innermost = this;
}

Scope::~Scope() { innermost = outer_; }

Scope& Scope::current() {
  if (innermost == nullptr) throw std::logic_error("no graph is being built");
  return *innermost;
}

Origin Scope::origin() { return innermost != nullptr ? innermost->origin_ : Origin(); }

void Scope::start_op(std::string label) {
  static std::atomic<uint64_t> count = 0;
  origin_ = {++count, std::move(label)};
}

void Scope::add(Guard guard) {
  if (guarded_.insert(guard.at_least_zero.fingerprint()).second)
    graph_.guards.push_back(std::move(guard));
}

Graph Scope::finish(std::vector<Tensor> inputs, std::vector<Tensor> outputs) {
  graph_.inputs = std::move(inputs);
  graph_.outputs = std::move(outputs);
  return std::move(graph_);
}

Graph Scope::finish_nested(std::vector<Tensor> inputs, std::vector<Tensor> outputs,
                           std::vector<Tensor>& captured) {
  Graph graph = finish(std::move(inputs), std::move(outputs));
  std::map<Tensor, Tensor> inside;
  const auto capture = [&](const Tensor& outer) {
    graph.inputs.push_back(placeholder(outer.dtype(), outer.shape()));
    return inside[outer] = graph.inputs.back();
  };
  for (const Tensor& outer : captured) capture(outer);
  const std::function<Tensor(const Tensor&)> enclose = [&](const Tensor& tensor) {
    if (!tensor->reads_input) return tensor;
    if (const auto known = inside.find(tensor); known != inside.end()) return known->second;
    if (start_ < tensor) return inside[tensor] = with_operands(tensor, enclose);
    captured.push_back(tensor);
    return capture(tensor);
  };
  replace_roots(graph, enclose);
  return graph;
}

void require(const Dim& at_least_zero, const std::string& message, const Dim& first,
             const Dim& second) {
  const Expr condition = holds(at_least_zero);
  if (condition.is_value(1)) return;
  if (condition.is_value(0))
    throw Error("{}, but they are {} and {}", message, to_string(first), to_string(second));
  Scope::current().add(
      {at_least_zero, fmt::format("{}: {}", Scope::label(), message), first, second});
}

Dim require_equal(const Dim& a, const Dim& b, const std::string& message) {
  if (a == b) return a;
  require(min(a - b, b - a), message, a, b);
  return b.is_constant() || (b.as_atom() != nullptr && b.as_atom()->is_var() &&
                             a.as_atom() == nullptr && !a.is_constant())
             ? b
             : a;
}

Dim as_dim(const Expr& value, const Dim& low, const std::optional<Dim>& high,
           const std::string& what) {
  const Expr resolved = resolve(cast(DType::int64, value));
  if (Dim dim = to_dim(resolved); !dim.reads_data()) return dim;
  const Var dim(Atom::Kind::late, what, low, high.value_or(Interval::infinity));
  Scope::current().add({dim, compute(DType::int64, {}, [&](const Index&) { return resolved; }),
                        fmt::format("{}: {}", Scope::label(), what)});
  return dim;
}

Expr resolve(const Expr& x) { return Resolver()(x); }

}  // namespace kpack
