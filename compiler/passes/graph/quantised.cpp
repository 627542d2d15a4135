#include "compiler/passes/graph/quantised.h"

namespace kpack {
namespace {

/// Looks through broadcasts and casts, so that a parameter mentions only what it varies with.
Expr simplified(const Expr& parameter) {
  return Rewriter([](const Expr& x) {
    const Compute* compute = x.is(Op::load) ? tensor_of(x).as<Compute>() : nullptr;
    if (compute == nullptr) return x;
    const Expr& body = compute->body.is(Op::cast) ? compute->body[0] : compute->body;
    const bool is_view = body.is(Op::literal) || body.is(Op::load);
    return is_view ? simplified(element_of(*compute, x->dims)) : x;
  })(parameter);
}

std::optional<Quantised> match_load(const Expr& load, const Uses& uses) {
  const Tensor tensor = tensor_of(load);
  const auto* compute = tensor.as<Compute>();
  std::optional<Quantised> found;
  if (load.dtype() == DType::int8 || load.dtype() == DType::uint8) {
    found = {.stored = load, .is_private = compute != nullptr};
  } else if (compute != nullptr && !compute->body->has_reduce) {
    found = Quantised::match(element_of(*compute, load->dims), uses);
  }
  if (!found) return found;
  found->outermost = load;
  found->is_private = found->is_private && uses.contains(tensor) && uses.at(tensor) == 1;
  return found;
}

}  // namespace

std::optional<Quantised> Quantised::match(const Expr& value, const Uses& uses) {
  const bool is_word = value.dtype() == DType::int32;
  if (value.is(Op::load)) return match_load(value, uses);
  if (!is_word && value.dtype() != DType::float32) return std::nullopt;
  const bool widens = value.is(Op::cast) && is_integer(value[0].dtype());
  const bool offsets = is_word && (value.is(Op::add) || value.is(Op::subtract));
  const bool scales = !is_word && value.is(Op::multiply);
  if (!widens && !offsets && !scales) return std::nullopt;
  std::optional<Quantised> found = match(value[0], uses);
  if (found && offsets) {
    found->zero =
        binary(value.is(Op::add) ? Op::subtract : Op::add, found->zero, simplified(value[1]));
    const Interval zero = range_of(found->zero);
    const Interval stored = range_of(found->stored);
    if (zero.low < stored.low || zero.high > stored.high) return std::nullopt;
  }
  if (found && scales) found->scale = found->scale * simplified(value[1]);
  return found;
}

Expr NarrowCopies::of(const Quantised& x, DType type, const Expr& offset) {
  const Tensor source = tensor_of(x.outermost);
  Tensor& copy =
      copies_[Fingerprint(offset->fingerprint).add(source->id).add(static_cast<uint64_t>(type))];
  if (!copy) {
    const Tensor plain = compute(type, source.shape(), [&](const Index& i) {
      return cast(DType::int32, Quantised::match(source.stored(i), {}).value().stored) - offset;
    });
    copy = make_tensor(type, source.shape(), plain->definition, {}, source->origin);
  }
  return copy.stored(x.outermost->dims);
}

}  // namespace kpack
