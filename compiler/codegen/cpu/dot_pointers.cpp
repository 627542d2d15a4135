#include "compiler/codegen/cpu/dot_pointers.h"

#include <algorithm>

#include "compiler/codegen/cpu/instructions.h"
#include "compiler/ir/rewrite.h"
#include "compiler/ir/word_dot.h"

namespace kpack {
namespace {

Dim first_lane_of(const Expr& load) {
  const Dim position = position_of(load);
  const Var lane = lane_of(position.vars());
  return lane ? substitute(position, lane, 0) : position;
}

/// The loads of one operand of the dots, by their constant offsets.
std::vector<Expr> loads_of(const std::vector<Expr>& dots, size_t operand) {
  std::vector<Expr> loads;
  for (const Expr& dot : dots) {
    const Expr& load = dot[operand].is(Op::cast) ? dot[operand][0] : dot[operand];
    if (!position_of(load).reads_data()) loads.push_back(load);
  }
  std::ranges::stable_sort(loads, {}, [](const Expr& x) { return first_lane_of(x).constant(); });
  return loads;
}

}  // namespace

std::optional<int64_t> DotPointer::offset_of(const Expr& load) const {
  const Dim offset = first_lane_of(load) - position_of(element);
  if (load->tensor != element->tensor || !offset.is_constant() || offset.constant() < offsets.low ||
      offset.constant() > offsets.high)
    return std::nullopt;
  return offset.constant();
}

bool is_dot_step(const Stmt& stmt) {
  if (stmt.assignments.empty()) return false;
  const std::vector<Expr> dots = find_all(stmt.assignments[0].value, Op::dot);
  return !dots.empty() && !is_word_dot(dots[0]) &&
         tensor_of(stmt.assignments[0].target).as<Local>() != nullptr;
}

std::vector<DotPointer> choose_dot_pointers(std::span<const Stmt> steps, const Target& target) {
  std::vector<Expr> dots;
  for (const Stmt& step : steps) {
    for (const Assignment& assignment : step.assignments)
      std::ranges::copy(find_all(assignment.value, Op::dot), std::back_inserter(dots));
  }
  std::vector<DotPointer> pointers;
  for (const size_t operand : {0, 1}) {
    const std::vector<Expr> loads = loads_of(dots, operand);
    for (const Expr& load : loads) {
      if (std::ranges::any_of(pointers,
                              [&](const DotPointer& p) { return p.offset_of(load).has_value(); }))
        continue;
      const Interval bytes = reach_of(target.dot.instruction, operand == 1, dots[0]->value.integer);
      const int64_t size = size_of(load.dtype());
      const Interval reach = {bytes.low / size, bytes.high / size};
      // It moves on from the first load only if it could not otherwise serve the last.
      const Dim first = first_lane_of(load);
      const bool suffices = first_lane_of(loads.back()).constant() - first.constant() <= reach.high;
      pointers.push_back({tensor_of(load).stored({suffices ? first : first - reach.low}), reach});
    }
  }
  return pointers;
}

}  // namespace kpack
