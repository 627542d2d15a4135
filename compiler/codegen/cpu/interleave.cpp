#include "compiler/codegen/cpu/interleave.h"

#include <algorithm>

#include "compiler/codegen/cpu/expand_math.h"
#include "compiler/ir/word_dot.h"

namespace kpack {

std::vector<Expr> interleave(std::span<const Assignment> assignments, const Target& target) {
  std::vector<std::pair<size_t, Expr>> steps;
  FingerprintSet seen;
  size_t step = 0;
  bool has_math = false;
  const std::function<void(const Expr&)> list = [&](const Expr& x) {
    if (x.is(Op::literal) || !seen.insert(x->fingerprint).second) return;
    if (const auto expanded = expand_math(x, target)) {
      has_math = true;
      list(*expanded);
    } else if (!x.is(Op::when) && !x.is(Op::dot) && !adds_word_dots(x)) {
      // The others emit their own operands.
      std::ranges::for_each(x->operands, list);
    }
    steps.emplace_back(step++, x);
  };
  for (const Assignment& assignment : assignments) {
    step = 0;
    list(assignment.value);
  }
  if (!has_math || target.issues_in_order) return {};

  std::ranges::stable_sort(steps, {}, [](const auto& entry) { return entry.first; });
  std::vector<Expr> order;
  order.reserve(steps.size());
  for (const auto& [number, part] : steps) order.push_back(part);
  return order;
}

}  // namespace kpack
