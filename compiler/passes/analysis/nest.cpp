// Conditions and divisions keep a loop from being tiled, so they are moved into its bounds:
//
//   out[i < 10] = when(i < 4, a[i], b[i - 4])   is cut:    out[i < 4] = a[i]; out[4 + i < 10] =
//   b[i] out[i < 12] = a[i / 3]                      is split:  out[3 * i + j] = a[i] out[4 * i +
//   j] = a[4 * i + j]               is merged: out[k] = a[k]
//
// Cuts come first, since they leave extents that divide. Merging comes last, to make loops long.
#include "compiler/passes/analysis/nest.h"

#include <algorithm>

#include "compiler/ir/rewrite.h"
#include "compiler/passes/analysis/borders.h"

namespace kpack {
namespace {

// Each piece has code of its own, and each split adds a loop. Real layers need far fewer. A nest
// may have one more piece for each of its conditions, since those pieces only share out its code.
constexpr size_t max_pieces = 64;
constexpr int max_splits = 12;
constexpr int64_t max_border_pieces = 4;
// A remainder is cut off for a divisor up to this, which covers upsampling. Under a reduction the
// divisor is a transposed convolution's stride, and a cut saves much more.
constexpr int64_t max_cut_divisor = 4;
constexpr int64_t max_cut_stride = 16;
// With this many loads it is the transform of a dilated layer, whose tiles must span their points.
constexpr size_t least_dilated_loads = 8;
constexpr int64_t max_cut_period = 128;

std::vector<Dim> dims_in(const Expr& x) {
  std::vector<Dim> dims;
  visit(x,
        [&](const Expr& part) { dims.insert(dims.end(), part->dims.begin(), part->dims.end()); });
  return dims;
}

bool has_loop_variable(const Dim& dim) {
  return dim.reads_data() || std::ranges::any_of(dim.vars().atoms(), [](const Atom* v) {
           return v->kind == Atom::Kind::index;
         });
}

/// The loop variables of a nest or a reduction, and what they are used in.
struct Loops {
  std::vector<Var>& vars;
  Dim& position;
  Expr& value;

  std::vector<Dim> dims() const { return join(position, dims_in(value)); }

  /// Puts `fresh` in place of `count` variables from `first`, whose values become `values`.
  void replace(size_t first, size_t count, const std::vector<Var>& fresh,
               const Index& values) const {
    const auto begin = vars.begin() + static_cast<ptrdiff_t>(first);
    const auto end = begin + static_cast<ptrdiff_t>(count);
    Rewriter rewrite;
    rewrite.replace({begin, end}, values);
    position = rewrite(position);
    value = rewrite(value);
    vars.insert(vars.erase(begin, end), fresh.begin(), fresh.end());
    std::erase_if(vars, [](const Var& var) { return var.extent() == 1; });
  }

  bool split_one() const {
    std::vector<const Atom*> divisions;
    const std::vector<Dim> all = dims();
    for (const Dim& dim : all) {
      visit_atoms(dim, [&](const Atom& atom) {
        if (atom.kind == Atom::Kind::divide && !has_loop_variable(atom.right))
          divisions.push_back(&atom);
      });
    }
    for (const Atom* division : divisions) {
      for (size_t i = 0; i < vars.size(); ++i) {
        const Dim stride = stride_of(division->left, vars[i]).value_or(0);
        const auto inner = exact_quotient(division->right, stride == -1 ? 1 : stride);
        const auto outer = inner ? exact_quotient(vars[i].extent(), *inner) : std::nullopt;
        if (!outer || *inner == 1 || *outer == 1 || !proves(*inner) || has_loop_variable(*inner))
          continue;
        const std::vector<Var> halves = {Var::index(*outer), Var::index(*inner)};
        replace(i, 1, halves, {halves[0] * *inner + halves[1]});
        return true;
      }
    }
    return false;
  }

  void split() const {
    for (int i = 0; i < max_splits && split_one();) ++i;
  }

  void merge() const {
    for (size_t i = vars.size(); i-- > 1;) {
      const bool contiguous = std::ranges::all_of(dims(), [&](const Dim& dim) {
        const auto outer = stride_of(dim, vars[i - 1]);
        const auto inner = stride_of(dim, vars[i]);
        return outer && inner && *outer == *inner * vars[i].extent();
      });
      if (!contiguous) continue;
      const Var both = Var::index(vars[i - 1].extent() * vars[i].extent());
      replace(i - 1, 2, {both}, {0, both});
    }
  }
};

Expr for_each_reduction(const Expr& value, const std::function<void(const Loops&)>& action) {
  if (!value->has_reduce) return value;
  return Rewriter([&](const Expr& x) {
    if (!x.is(Op::reduce)) return x;
    std::vector<Var> vars = x->bound;
    Dim unused;
    Expr body = x[0];
    action({vars, unused, body});
    return reduce(x->combiner, vars, body);
  })(value);
}

/// Walks the run-time operand in memory order. Weights get packed to suit.
void sort_by_stride(const Loops& loops) {
  const std::vector<Expr> loads = find_all(loops.value, Op::load);
  const auto operand =
      std::ranges::find_if(loads, [](const Expr& load) { return !load->tensor->is_constant; });
  if (operand == loads.end()) return;
  std::ranges::stable_sort(loops.vars, std::greater(), [&](const Var& var) {
    const auto stride = stride_of(position_of(*operand), var);
    return stride ? std::abs(estimate(*stride)) : INT64_MAX;
  });
}

using Halves = std::optional<std::pair<Nest, Nest>>;

Nest part_of(Nest nest, size_t axis, const Dim& begin, const Dim& end) {
  const Var var = Var::index(end - begin);
  Loops{nest.axes, nest.position, nest.value}.replace(axis, 1, {var}, {begin + var});
  return nest;
}

/// Where a condition changes along `axis`, if that is one place whatever the other loops are at.
std::optional<Dim> change_along(const Dim& condition, const Var& axis) {
  const std::optional<Border> border = Border::of(condition, axis);
  if (!border) return std::nullopt;
  if (!has_loop_variable(border->rest))
    return std::abs(border->stride) == 1 ? std::optional(border->place()) : std::nullopt;
  const Interval range = border->rest.range();
  if (range.low < -INT32_MAX || range.high > INT32_MAX) return std::nullopt;
  const Dim first = Border{border->stride, range.low}.place();
  return first == Border{border->stride, range.high}.place() ? std::optional(first) : std::nullopt;
}

/// Cuts a nest in two at the first condition that a single axis decides.
Halves cut_at_condition(const Nest& nest) {
  for (const Expr& condition : find_all(nest.value, Op::holds)) {
    if (!is_outside_reductions(condition, {nest.axes, {}})) continue;
    for (size_t i = 0; i < nest.axes.size(); ++i) {
      const Var& axis = nest.axes[i];
      const std::optional<Dim> change = change_along(condition->dims[0], axis);
      if (!change) continue;
      const Dim at = clamp(*change, 0, axis.extent());
      const bool rises = stride_of(condition->dims[0], axis).value_or(0).constant() > 0;
      const auto where = [&](bool holds) {
        return Nest{
            nest.axes, nest.position,
            Rewriter().replace(condition, literal(DType::boolean, holds ? 1 : 0))(nest.value),
            nest.outer};
      };
      return std::pair(part_of(where(!rises), i, 0, at),
                       part_of(where(rises), i, at, axis.extent()));
    }
  }
  return std::nullopt;
}

/// Cuts an axis at the first index atom for which `place` gives a position on it.
Halves cut_at_atom(const Nest& nest,
                   const std::function<std::optional<Dim>(const Atom&, const Var&)>& place) {
  Halves halves;
  for (const Dim& dim : dims_in(nest.value)) {
    visit_atoms(dim, [&](const Atom& atom) {
      for (size_t i = 0; i < nest.axes.size() && !halves; ++i) {
        if (const std::optional<Dim> at = place(atom, nest.axes[i]))
          halves = {part_of(nest, i, 0, *at), part_of(nest, i, *at, nest.axes[i].extent())};
      }
    });
  }
  return halves;
}

/// Cuts off the remainder of an axis that is divided by a small number, so that the rest can split.
Halves cut_remainder(const Nest& nest) {
  const bool is_transform = find_all(nest.value, Op::load).size() >= least_dilated_loads;
  const int64_t largest = nest.value->has_reduce ? max_cut_stride
                          : is_transform         ? max_cut_period
                                                 : max_cut_divisor;
  return cut_at_atom(nest, [&](const Atom& atom, const Var& axis) -> std::optional<Dim> {
    const bool divides = atom.kind == Atom::Kind::divide && atom.right.is_constant() &&
                         atom.left - atom.left.constant() == axis;
    if (!divides || atom.right.constant() > largest || exact_quotient(axis.extent(), atom.right) ||
        axis.extent().range().high < atom.right.constant())
      return std::nullopt;
    return axis.extent() / atom.right * atom.right;
  });
}

/// Cuts the innermost axis where an index turns round or stops, as in padding that mirrors.
Halves cut_at_turn(const Nest& nest) {
  return cut_at_atom(nest, [&](const Atom& atom, const Var& axis) -> std::optional<Dim> {
    const bool turns = atom.kind == Atom::Kind::minimum || atom.kind == Atom::Kind::maximum;
    if (!turns || nest.value->has_reduce || axis != nest.axes.back() ||
        !axis.extent().is_constant())
      return std::nullopt;
    const Dim gap = atom.left - atom.right;
    const Dim slope = stride_of(gap, axis).value_or(0);
    if (slope == 0 || !slope.is_constant() || !(gap - slope * axis).is_constant())
      return std::nullopt;
    const int64_t at = -gap.constant() / slope.constant() + 1;
    return at > 0 && at < axis.extent().constant() ? std::optional(at) : std::nullopt;
  });
}

Halves cut(const Nest& nest) {
  Halves halves = cut_at_condition(nest);
  if (!halves) halves = cut_remainder(nest);
  return halves ? halves : cut_at_turn(nest);
}

}  // namespace

Expr merge_reduction_loops(const Expr& value) {
  // Sums that advanced together still do, if they come to loops of the same lengths.
  std::vector<std::pair<std::vector<Var>, std::vector<Var>>> merged;
  return for_each_reduction(value, [&](const Loops& loops) {
    const std::vector<Var> before = loops.vars;
    loops.merge();
    for (const auto& [from, to] : merged) {
      if (from == before && extents_of(to) == extents_of(loops.vars))
        return loops.replace(0, to.size(), to, join(to));
    }
    merged.emplace_back(before, loops.vars);
  });
}

Expr stored_over(const std::vector<std::vector<Var>>& lists, const Expr& value,
                 const Origin& origin) {
  std::vector<Var> axes;
  for (const std::vector<Var>& vars : lists)
    std::ranges::copy(mentioned(vars, value), std::back_inserter(axes));
  return compute_over(axes, value, origin).stored({flatten(join(axes), extents_of(axes))});
}

Expr by_position(const Expr& x) {
  return x.is(Op::load) && x->dims.size() > 1 ? tensor_of(x).stored({position_of(x)}) : x;
}

Nest nest_of(const Tensor& tensor) {
  const Compute& compute = *tensor.as<Compute>();
  return {compute.axes, flatten(join(compute.axes), tensor.shape()), compute.body};
}

Tensor with_divided_axes_split(const Tensor& tensor) {
  Nest nest = nest_of(tensor);
  Loops{nest.axes, nest.position, nest.value}.split();
  if (nest.axes == tensor.as<Compute>()->axes || std::ssize(nest.axes) > max_rank) return tensor;
  return compute_over(nest.axes, nest.value, tensor->origin);
}

std::vector<Nest> cut_at_borders(const Nest& nest) {
  for (size_t i = nest.axes.size(); i-- > 0;) {
    const Var& axis = nest.axes[i];
    Span interior{0, axis.extent()};
    Rewriter inside;
    for (const Expr& condition : find_all(nest.value, Op::holds)) {
      const std::vector<Var> axes = mentioned(nest.axes, condition);
      const auto border =
          !axes.empty() && axes[0] == axis ? Border::of(condition->dims[0], axis) : std::nullopt;
      if (const auto worst = border ? border->at_worst() : std::nullopt) {
        interior.limit(*worst);
        inside.replace(condition, literal(DType::boolean, 1));
      }
    }
    const Dim outside = axis.extent() - interior.end + interior.begin;
    if (outside == 0) continue;
    if (!interior.begin.is_constant() || !interior.end.is_constant() || !outside.is_constant() ||
        outside.constant() > max_border_pieces || !proves(interior.end - interior.begin - 1))
      break;
    std::vector<Nest> pieces =
        regular_nests(part_of({nest.axes, nest.position, inside(nest.value), nest.outer}, i,
                              interior.begin, interior.end));
    for (int64_t k = 0; k < outside.constant(); ++k) {
      const Dim place = k < interior.begin.constant() ? k : interior.end - interior.begin + k;
      std::ranges::move(regular_nests(part_of(nest, i, place, place + 1)),
                        std::back_inserter(pieces));
    }
    return pieces;
  }
  return {nest};
}

std::vector<Nest> regular_nests(Nest whole) {
  whole.value = Rewriter(by_position)(whole.value);
  std::erase_if(whole.axes, [](const Var& axis) { return axis.extent() == 1; });

  std::vector<Nest> nests = {whole};
  const size_t most = max_pieces + find_all(whole.value, Op::holds).size();
  for (size_t i = 0; i < nests.size() && nests.size() < most;) {
    if (auto pieces = cut(nests[i])) {
      nests[i] = std::move(pieces->first);
      nests.insert(nests.begin() + static_cast<ptrdiff_t>(i) + 1, std::move(pieces->second));
    } else {
      ++i;
    }
  }
  for (Nest& nest : nests) {
    const Loops loops{nest.axes, nest.position, nest.value};
    loops.split();
    nest.value = for_each_reduction(nest.value, [](const Loops& reduction) {
      reduction.split();
      sort_by_stride(reduction);
      reduction.merge();
    });
    loops.merge();
  }
  return nests;
}

}  // namespace kpack
