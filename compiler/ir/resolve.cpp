// Looks through the ops that a model computes its shapes with, down to dims and to true data.
#include <algorithm>

#include "compiler/ir/evaluate.h"
#include "compiler/ir/rewrite.h"
#include "compiler/ir/scope.h"
#include "compiler/ir/shape_arithmetic.h"

namespace kpack {
namespace {

/// A list of pads is the longest that describes a shape.
constexpr int64_t max_list_length = int64_t{2} * max_rank;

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

/// Such a list may mix dims and literals with data, as the Concat of a new shape does.
bool is_short_list(const Tensor& tensor) {
  const Dim size = tensor.size();
  const auto* compute = tensor.as<Compute>();
  return compute != nullptr && !compute->body->has_reduce && size.is_constant() &&
         size.constant() <= max_list_length;
}

class Resolver {
 public:
  Expr operator()(const Expr& x) {
    return Rewriter([this](const Expr& part) { return as_known_dim(simplified(part)); })(x);
  }

 private:
  Expr simplified(const Expr& x) {
    if (x.is(Op::reduce)) return unroll(x);
    if (x.is(Op::load)) return look_through(x);
    const bool leaves_floats = x.is(Op::cast) && is_float(x[0].dtype()) && is_signed(x.dtype());
    const std::optional<Dim> dim = leaves_floats ? symbolic_value(x) : std::nullopt;
    return dim ? cast(x.dtype(), Expr(*dim)) : without_wrapping(x);
  }

  static Expr as_known_dim(const Expr& x) {
    if (!is_signed(x.dtype()) || x.is(Op::literal) || !Scope::exists()) return x;
    const std::optional<Dim> dim = Scope::current().dim_of(cast(DType::int64, x));
    return dim ? cast(x.dtype(), Expr(*dim)) : x;
  }

  Expr look_through(const Expr& load) {
    const Tensor tensor = tensor_of(load);
    if ((tensor->reads_input && !is_short_list(tensor)) ||
        !std::ranges::all_of(load->dims, &Dim::is_constant))
      return load;
    if (const auto known = elements_.find(load->fingerprint); known != elements_.end())
      return known->second;
    Expr element = load;
    if (tensor->is_constant) {
      element = constant(evaluator_.evaluate(tensor)).stored(load->dims);
    } else if (const auto* compute = tensor.as<Compute>()) {
      element = (*this)(element_of(*compute, load->dims));
    }
    // Arithmetic on real data is left to the kernels that do it anyway.
    if (tensor->reads_input && is_float(tensor.dtype()) && !tensors_read(element).empty())
      element = load;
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

Expr resolve(const Expr& x) { return Resolver()(x); }

}  // namespace kpack
