#include "compiler/passes/graph/coded.h"

#include <cmath>

#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

/// A value that fewer elements share is no parameter, since storing it would save nothing.
constexpr int64_t least_sharing = 4;
/// A dequantisation with its broadcasts has about 15 tensors, and a layer may join a few of them.
constexpr size_t max_tensors = 96;
constexpr int64_t max_levels = 256;

/// Looks through all that moves or combines elements one by one, and does not round.
Expr from_arrays(const Expr& load) {
  const auto* compute = load.is(Op::load) ? tensor_of(load).as<Compute>() : nullptr;
  if (compute == nullptr || compute->body->has_reduce || compute->must_round) return load;
  return Rewriter(from_arrays)(element_of(*compute, load->dims));
}

class Matcher {
 public:
  explicit Matcher(const std::vector<Var>& axes) : axes_(axes) {}

  bool is_parameter(const Expr& x) const {
    int64_t sharing = 1;
    for (const Var& axis : axes_) sharing *= block_length(x, axis);
    return sharing >= least_sharing;
  }

  std::optional<Coded> match(const Expr& x) const {
    switch (x->op) {
      case Op::cast: return match_cast(x);
      case Op::add:
      case Op::subtract:
      case Op::multiply: return match_arithmetic(x);
      case Op::when: return match_parts(x);
      case Op::load: return match_lookup(x);
      default: return std::nullopt;
    }
  }

 private:
  std::optional<Coded> match_cast(const Expr& x) const {
    const Expr& from = x[0];
    // A value need not be rounded on its way from one op to the next.
    if (is_half(x.dtype())) return from.dtype() == DType::float32 ? match(from) : std::nullopt;
    if (is_half(from.dtype())) return match(from).value_or(Coded{from});
    if (!is_integer(from.dtype()) || !is_float(x.dtype())) return std::nullopt;
    const bool is_centred = from.dtype() == DType::int32 &&
                            (from.is(Op::add) || from.is(Op::subtract)) && is_parameter(from[1]);
    if (!is_centred) return Coded{from};
    return Coded{.code = from[0],
                 .zero = cast(DType::float32, from.is(Op::add) ? -from[1] : from[1])};
  }

  std::optional<Coded> match_arithmetic(const Expr& x) const {
    const bool is_swapped = !x.is(Op::subtract) && is_parameter(x[0]);
    const Expr& parameter = x[is_swapped ? 0 : 1];
    std::optional<Coded> coded = x.dtype() == DType::float32 && is_parameter(parameter)
                                     ? match(x[is_swapped ? 1 : 0])
                                     : std::nullopt;
    if (!coded) return coded;
    const Expr addend = x.is(Op::add) ? parameter : -parameter;
    if (x.is(Op::multiply)) {
      coded->scale = coded->scale * parameter;
      if (!coded->offset.is_value(0)) coded->offset = coded->offset * parameter;
    } else if (coded->scale.is_value(1)) {
      coded->zero = coded->zero + (x.is(Op::add) ? -parameter : parameter);
    } else {
      coded->offset = coded->offset + addend;
    }
    return coded;
  }

  /// Of a Concat.
  std::optional<Coded> match_parts(const Expr& x) const {
    const std::optional<Coded> a = match(x[1]);
    const std::optional<Coded> b = match(x[2]);
    if (!a || !b || a->code.dtype() != b->code.dtype() || a->table != b->table) return std::nullopt;
    const auto either = [&](Expr Coded::* field) {
      const Expr& first = (*a).*field;
      return first.is(Op::literal) && first.same_as((*b).*field) ? first
                                                                 : when(x[0], first, (*b).*field);
    };
    const Coded both{either(&Coded::code), a->table, either(&Coded::zero), either(&Coded::scale),
                     either(&Coded::offset)};
    return is_parameter(both.zero + both.scale + both.offset) ? std::optional(both) : std::nullopt;
  }

  static std::optional<Coded> match_lookup(const Expr& load) {
    const Atom* index = position_of(load).as_atom();
    if (index == nullptr || !index->value || load.dtype() != DType::float32 ||
        tensor_of(load).size().constant() > max_levels)
      return std::nullopt;
    return Coded{Expr(index->value), tensor_of(load)};
  }

  const std::vector<Var>& axes_;
};

}  // namespace

std::optional<Coded> Coded::match(const Tensor& tensor) {
  const auto* compute = tensor.as<Compute>();
  if (compute == nullptr || !tensor->is_constant || widened(tensor.dtype()) != DType::float32 ||
      tensors_of(std::vector{tensor}).size() > max_tensors)
    return std::nullopt;
  const Matcher matcher(compute->axes);
  const Expr element = from_arrays(tensor.stored(join(compute->axes)));
  return matcher.is_parameter(element) ? std::nullopt : matcher.match(element);
}

Expr Coded::level() const {
  return table ? table.stored({to_dim(code)}) : cast(DType::float32, code);
}

Expr Coded::value() const {
  // The product of the scale and such a zero is exact, so one instruction can do for two.
  int exponent = 0;
  if (zero.is(Op::literal) && std::frexp(zero->value.real, &exponent) == 0.5 &&
      !scale.is_value(1) && offset.is_value(0))
    return fma(level(), scale, scale * -zero);
  return offset.is_value(0) ? (level() - zero) * scale : fma(level() - zero, scale, offset);
}

int64_t block_length(const Expr& x, const Var& axis) {
  if (!x.mentions(axis)) return estimate(axis.extent());
  int64_t longest = 1;
  const auto consider = [&](const Atom& atom) {
    if (atom.kind != Atom::Kind::divide || !atom.right.is_constant() ||
        atom.right.constant() <= longest || !atom.vars.contains(axis))
      return;
    const int64_t length = atom.right.constant();
    const Var block = Var::index(ceil_divide(axis.extent(), length));
    const Var member = Var::index(length);
    if (!substitute(x, axis, block * length + member).mentions(member)) longest = length;
  };
  visit(x, [&](const Expr& part) {
    for (const Dim& dim : part->dims) visit_atoms(dim, consider);
  });
  return longest;
}

}  // namespace kpack
