#include "compiler/lower/cases.h"

#include <algorithm>

#include "compiler/ir/evaluate.h"
#include "compiler/ops/library.h"

namespace kpack {
namespace {

/// Each open condition multiplies the tries, and the code.
constexpr int max_tries = 64;
/// A condition that tells ranks apart is about small dims, such as 0 and 1.
constexpr int64_t last_special_dim = 64;

/// It is no fault of one case, and so ends the search.
class Refusal : public Error {
  using Error::Error;
};

std::string flags_that_settle(const Dim& condition) {
  const std::vector<Var> dims = sources_of(condition.vars()).list();
  if (dims.size() == 1) {
    const Var& dim = dims[0];
    const int64_t low = dim->range.low;
    for (int64_t n = std::min(low + last_special_dim, dim->range.high); n > low; --n) {
      if (value_at(condition, dim, n) == value_at(condition, dim, n - 1)) continue;
      return fmt::format(" --dim {0}={1}, or with --dim {0}={2}..{3}", shell_word(dim->name), n - 1,
                         n, dim->has_high() ? std::to_string(dim->range.high) : "");
    }
  }
  std::string flags;
  for (const Var& dim : dims) flags += fmt::format(" --dim {}=N", shell_word(dim->name));
  return flags;
}

class Cases {
 public:
  explicit Cases(const std::function<Tensors()>& lower) : lower_(lower) {}

  Tensors lower() {
    try {
      return lower_();
    } catch (const Undecided& open) {
      Scope::current().clear();
      return lower_either_way(open);
    }
  }

 private:
  /// The ranks of the outputs, or why there are none.
  using Outcome = std::variant<std::vector<int64_t>, Error>;

  Outcome try_side(const Undecided& open, bool side) {
    if (++tries_ > max_tries) refuse(open, "too many ranks depend on dims");
    Scope trial;
    trial.assume(open.condition, side);
    try {
      std::vector<int64_t> ranks;
      std::ranges::transform(lower(), std::back_inserter(ranks), &Tensor::rank);
      return ranks;
    } catch (const Refusal&) {
      throw;
    } catch (const Error& error) {
      return error;
    }
  }

  Tensors lower_either_way(const Undecided& open) {
    const Outcome outcomes[] = {try_side(open, false), try_side(open, true)};
    const Error* faults[] = {std::get_if<Error>(&outcomes[0]), std::get_if<Error>(&outcomes[1])};
    if (faults[0] != nullptr && faults[1] != nullptr) throw Error(*faults[0]);
    if (faults[0] == nullptr && faults[1] == nullptr) {
      if (std::get<0>(outcomes[0]) != std::get<0>(outcomes[1]))
        refuse(open, "the rank of an output varies with a dim");
      return branch_on(open.condition, [&](bool) { return lower(); });
    }
    const bool side = faults[0] != nullptr;
    const std::string fault = faults[side ? 0 : 1]->what();
    Scope& scope = Scope::current();
    scope.assume(open.condition, side);
    Tensors outputs = lower();
    scope.add({side ? open.condition - 1 : -open.condition,
               fmt::format("{}: the model cannot run at these shapes ({}); its condition and the "
                           "one that works must be equal",
                           open.label, fault.substr(0, fault.find('\n'))),
               open.condition, side ? 1 : 0});
    return outputs;
  }

  [[noreturn]] static void refuse(const Undecided& open, std::string_view why) {
    throw Refusal("{}: {}\n  settle it with{}", open.label, why, flags_that_settle(open.condition));
  }

  const std::function<Tensors()>& lower_;
  int tries_ = 0;
};

}  // namespace

Tensors lower_each_case(const std::function<Tensors()>& lower) { return Cases(lower).lower(); }

}  // namespace kpack
