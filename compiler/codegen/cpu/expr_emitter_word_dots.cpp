// Sums of word dots, which are emitted whole.
#include <algorithm>

#include "compiler/codegen/cpu/expr_emitter.h"
#include "compiler/codegen/cpu/word_dots.h"
#include "compiler/ir/word_dot.h"

namespace kpack {
namespace {

/// `use_dots` leaves the dots of a sum in the order of their inputs, with no gaps.
struct Terms {
  explicit Terms(const Expr& sum) { add(sum); }

  void add(const Expr& x) {
    if (is_word_dot(x)) {
      dots.push_back(x);
      words.add(x[1]->fingerprint);
    } else if (adds_word_dots(x)) {
      for (const Expr& operand : x->operands) add(operand);
    } else {
      rest = rest + x;
    }
  }

  std::vector<Expr> dots;
  Fingerprint words;
  Expr rest = literal(DType::int32, 0);
};

/// Those that are computed whatever the conditions are.
void find_sums(const Expr& x, FingerprintSet& seen, std::vector<Expr>& sums) {
  if (x.is(Op::when) || !seen.insert(x->fingerprint).second) return;
  if (adds_word_dots(x)) sums.push_back(x);
  for (const Expr& operand : adds_word_dots(x) ? std::vector{Terms(x).rest} : x->operands)
    find_sums(operand, seen, sums);
}

}  // namespace

WordDots ExprEmitter::word_dots_in(const Expr& sum) {
  const Terms terms(sum);
  const Var lane = lane_of(sum->vars);
  const auto vector = [&](const Expr& x) {
    return arithmetic_.splat(emit(x), lane ? lane->lanes : 1);
  };
  WordDots dots{vector(terms.rest), strip_of(terms.dots[0][0], false).address, {}};
  for (const Expr& dot : terms.dots) {
    dots.words.push_back(vector(dot[1]));
    dots.largest_code = std::max(dots.largest_code, largest_code(dot));
  }
  return dots;
}

void ExprEmitter::pair_rows(const std::vector<Assignment>& assignments) {
  FingerprintSet seen;
  std::vector<Expr> sums;
  for (const Assignment& assignment : assignments) find_sums(assignment.value, seen, sums);
  FingerprintMap<Expr> waiting;
  for (const Expr& sum : sums) {
    const Terms terms(sum);
    if (!lane_of(sum->vars) || terms.dots.size() % dots_per_matrix != 0) continue;
    const auto [upper, is_first] = waiting.try_emplace(terms.words, sum);
    if (is_first) continue;
    const WordDots first = word_dots_in(upper->second);
    const auto rows = emit_two_rows(ir_, first, word_dots_in(sum));
    values_[upper->second->fingerprint] = rows[0];
    values_[sum->fingerprint] = rows[1];
    waiting.erase(upper);
  }
}

}  // namespace kpack
