#include "compiler/lower/moved_values.h"

#include <algorithm>

#include "compiler/ir/rewrite.h"

namespace kpack {
namespace {

/// An axis up to this long may be a stack, such as that of a model's layers, and is tried step by
/// step.
constexpr int64_t max_stack = 128;

bool only_moves(const Expr& x) {
  if (x.is(Op::when)) return only_moves(x[1]) && only_moves(x[2]);
  if (x.is(Op::cast)) return only_moves(x[0]);
  return x.is(Op::literal) || (x.is(Op::load) && !x->has_reduce);
}

}  // namespace

Readers readers_in(const Graph& graph) {
  Readers readers;
  for (const Tensor& tensor : tensors_of(graph)) {
    for (const Tensor& operand : tensor->operands) readers[operand].push_back(tensor);
  }
  return readers;
}

MovedValues::MovedValues(Tensor source, const Readers& readers) {
  for (std::vector<Tensor> open = {std::move(source)}; !open.empty();) {
    const auto found = readers.find(open.back());
    open.pop_back();
    if (found == readers.end()) continue;
    for (const Tensor& reader : found->second) {
      const auto* compute = reader.as<Compute>();
      if (compute != nullptr && only_moves(compute->body) && movers_.insert(reader).second)
        open.push_back(reader);
    }
  }
}

Expr MovedValues::element(const Tensor& tensor, const Index& index) const {
  if (!movers_.contains(tensor) || std::ssize(index) != tensor.rank()) return tensor.stored(index);
  return Rewriter([&](const Expr& x) {
    return x.is(Op::load) ? element(tensor_of(x), x->dims) : x;
  })(element_of(*tensor.as<Compute>(), index));
}

std::vector<Tensor> MovedValues::joins() const {
  std::vector<Tensor> found(movers_.begin(), movers_.end());
  std::erase_if(found,
                [](const Tensor& t) { return find_all(t.as<Compute>()->body, Op::when).empty(); });
  return found;
}

std::optional<Prefix> prefix_of(const Expr& x, const Var& axis) {
  std::optional<Dim> length;
  Rewriter decide([&](const Expr& condition) {
    const Dim slope =
        condition.is(Op::holds) ? stride_of(condition->dims[0], axis).value_or(0) : Dim();
    if (slope != 1 && slope != -1) return condition;
    const Dim rest = condition->dims[0] - slope * axis;
    const Dim change = slope == 1 ? -rest : rest + 1;
    length = length ? min(*length, change) : change;
    return literal(DType::boolean, slope == 1 ? 0 : 1);
  });
  // From the top down, so that a side that is not taken sets no limit.
  const std::function<Expr(const Expr&)> at_start = [&](const Expr& part) {
    if (part.is(Op::cast)) return cast(part.dtype(), at_start(part[0]));
    if (!part.is(Op::when)) return part;
    const Expr condition = decide(part[0]);
    if (condition.is(Op::literal)) return at_start(part[condition.is_value(0) ? 2 : 1]);
    const Expr then = at_start(part[1]);
    return when(condition, then, at_start(part[2]));
  };
  const Expr value = at_start(x);
  return length ? std::optional(Prefix{*length, value}) : std::nullopt;
}

bool agree(const Expr& a, const Expr& b) {
  if (a.same_as(b)) return true;
  for (const Expr& condition : find_all(a, Op::holds)) {
    for (const Var& var : condition->vars.list()) {
      if (var->kind != Atom::Kind::index || !var.extent().is_constant() ||
          var.extent().constant() > max_stack)
        continue;
      for (int64_t i = 0; i < var.extent().constant(); ++i) {
        if (!agree(substitute(a, var, i), substitute(b, var, i))) return false;
      }
      return true;
    }
  }
  return false;
}

}  // namespace kpack
