// A choice between two graphs. What the compiler cannot decide becomes jumps in the plan.
#include <algorithm>

#include "compiler/ir/print.h"
#include "compiler/ops/library.h"

namespace kpack {
namespace {

void check_agreement(const Tensors& then, const Tensors& otherwise) {
  if (then.size() != otherwise.size())
    throw Error("the branches have {} and {} outputs", then.size(), otherwise.size());
  for (size_t i = 0; i < then.size(); ++i) {
    if (then[i].dtype() == otherwise[i].dtype() && then[i].rank() == otherwise[i].rank()) continue;
    throw Error("the branches must agree in type and rank, but output {} is {} {} and {} {}", i,
                name_of(then[i].dtype()), to_string(then[i].shape()), name_of(otherwise[i].dtype()),
                to_string(otherwise[i].shape()));
  }
}

/// The user may have bounded a dim more tightly than the sides do.
void keep_within(const Var& dim, const Dim& value, std::vector<Guard>& guards) {
  const std::string start = fmt::format("{}: dim \"{}\" must be ", Scope::label(), dim->name);
  if (dim.low() != 0 && !proves(value - dim.low()))
    guards.push_back({value - dim.low(), start + "at least its lower bound", value, dim.low()});
  if (dim->has_high() && !proves(dim.high() - value))
    guards.push_back({dim.high() - value, start + "at most its upper bound", value, dim.high()});
}

}  // namespace

Tensors branch_on(const Dim& condition, const std::function<Tensors(bool side)>& lower) {
  const Var start = Var::index(1);
  Branch branch{condition, {}, {}, {}};
  Tensors captured;
  for (const bool side : {true, false}) {
    Scope scope;
    scope.assume(condition, side);
    branch.sides.push_back(scope.finish_nested({}, lower(side), captured));
  }
  // The second side may have captured more.
  for (size_t i = branch.sides[0].inputs.size(); i < captured.size(); ++i)
    branch.sides[0].inputs.push_back(placeholder(captured[i].dtype(), captured[i].shape()));
  const Tensors then = branch.sides[0].outputs;
  const Tensors otherwise = branch.sides[1].outputs;
  check_agreement(then, otherwise);

  // Outputs that have the same two extents get the same dim.
  Scope& scope = Scope::current();
  FingerprintMap<Var> dims;
  for (size_t i = 0; i < then.size(); ++i) {
    Shape& shape = branch.shapes.emplace_back(then[i].shape());
    for (int64_t axis = 0; axis < then[i].rank(); ++axis) {
      const Dim& a = then[i].dim(axis);
      const Dim& b = otherwise[i].dim(axis);
      if (a == b && is_older(a, start)) continue;
      Var& dim = dims[a.fingerprint().add(b.fingerprint())];
      if (!dim) {
        const std::optional<Dim> most = capacity_of(max(a, b));
        dim = branch.dims.emplace_back(scope.late_dim(
            scope.dim_name(i, axis), 0, most && is_older(*most, start) ? most : std::nullopt));
      }
      at(shape, axis) = dim;
      for (Graph& side : branch.sides) keep_within(dim, side.outputs[i].dim(axis), side.guards);
    }
  }
  const Tensor call = make_tensor(DType::none, {}, branch, captured);
  for (const Var& dim : branch.dims) scope.add({dim, call, Scope::label()});
  Tensors results;
  for (size_t i = 0; i < then.size(); ++i)
    results.push_back(make_tensor(then[i].dtype(), branch.shapes[i], Result{i}, {call}));
  return results;
}

Tensors choose(const Call& op, const std::function<Tensors(bool side)>& lower) {
  const Dim condition = as_dim(op.scalar(0), 0, 1, "the condition");
  if (const std::optional<bool> side = Scope::current().assumed(condition)) return lower(*side);
  try {
    return branch_on(condition, lower);
  } catch (const Error& error) {
    // Exporters write branches that are valid only for the inputs that take them.
    if (is_early(condition)) throw Undecided(condition, Scope::label());
    throw Error("{}\n  if a branch is never taken, the condition can be decided:{}", error.what(),
                advice_for({op[0]}));
  }
}

}  // namespace kpack
